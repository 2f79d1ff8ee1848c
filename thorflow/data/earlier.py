"""Where a source's files went when it was last prepared, so that only changed ones are read."""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from thorflow.data.dataset import INDEX_COLUMNS, PreparedDataset
from thorflow.data.listing import SourceFile
from thorflow.data.shards import Shards
from thorflow.errors import CorruptError
from thorflow.store.document import Format, digest
from thorflow.store.folder import Folder

_SOURCE = Format("source", 1)
_KEY_BYTES = 16


class StoredImage(NamedTuple):
    shard: str
    place: list[int]
    """Offset, length, height, width and whether it is raw."""
    file_sha256: bytes


class Earlier:
    """One split of a source. What is missing from the store or damaged counts as new."""

    def __init__(self, store: Folder, source: Folder, split: str) -> None:
        self._store, self._split = store, split
        self._record = f"{digest([source.url, split])}.json"
        self._rows: Mapping[bytes, int] = {}
        try:
            if record := _SOURCE.read(store / "sources", self._record):
                self._load(record["fingerprint"], base64.b64decode(record["files"]))
        except CorruptError:
            pass

    def find(self, file: SourceFile) -> StoredImage | None:
        # Without a time or an ETag, nothing shows that a file is unchanged.
        if not file.stamp or (row := self._rows.get(_key(file))) is None:
            return None
        shard, *place = self._places[row].tolist()
        if self._shards[shard] not in self._present:
            return None
        return StoredImage(self._shards[shard], place, self._checksums[row].tobytes())

    def replace(self, fingerprint: str, files: list[SourceFile]) -> None:
        """`files` are the rows of that dataset's split."""
        keys = base64.b64encode(b"".join(map(_key, files))).decode()
        record = _SOURCE.encode({"fingerprint": fingerprint, "files": keys})
        (self._store / "sources").write(self._record, record)

    def _load(self, fingerprint: str, keys: bytes) -> None:
        dataset = PreparedDataset(self._store.url, fingerprint)
        index = dataset.index(self._split)
        self._places = np.stack([index[column] for column in INDEX_COLUMNS[1:]], axis=1)
        self._checksums = index["file_sha256"]
        self._shards, self._present = dataset.shards(self._split), Shards(self._store).stored()
        starts = range(0, len(keys), _KEY_BYTES)
        self._rows = {keys[at : at + _KEY_BYTES]: row for row, at in enumerate(starts)}


def _key(file: SourceFile) -> bytes:
    return hashlib.sha256(json.dumps(file).encode()).digest()[:_KEY_BYTES]
