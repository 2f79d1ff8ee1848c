"""What frozen networks make of images, kept in the store by network and image.

It is a cache: whatever is missing or damaged is computed again.
"""

import contextlib
import re
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import safetensors.numpy

from thorflow.errors import CorruptError
from thorflow.records.transfer import FeatureChunk
from thorflow.storage.arrays import from_text, to_text
from thorflow.storage.document import sha256
from thorflow.storage.folder import Folder
from thorflow.storage.formats import FEATURES

FOLDER = "features"
_VALUES = "values.safetensors"
_USED = "used"
_CHUNK_BYTES = 64 * 2**20


class StoredFeatures:
    """`key` is a digest of all that decides an image's row, beside the image."""

    def __init__(self, store: str, key: str) -> None:
        self._folder = Folder(store) / FOLDER / key

    def read(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A chunk at a time: places in `ids`, and their rows."""
        for name in self._folder.children():
            chunk = self._folder / name
            with contextlib.suppress(CorruptError):
                if (bundle := FEATURES.open(chunk)) is None:
                    continue
                stored = from_text(bundle.meta.ids, "<u8")
                if len(places := np.flatnonzero(np.isin(ids, stored))):
                    order = np.argsort(stored)
                    rows = order[np.searchsorted(stored, ids[places], sorter=order)]
                    values = safetensors.numpy.load(bundle.read(_VALUES))["values"][rows]
                    chunk.write(_USED, b"")
                    yield places, values

    def write(self, ids: np.ndarray, values: np.ndarray, places: np.ndarray) -> None:
        """Of those places. `values` may be larger than memory."""
        each = max(1, _CHUNK_BYTES // values[0].nbytes)
        for start in range(0, len(places), each):
            at = places[start : start + each]
            chunk = self._folder / sha256(ids[at].tobytes())[:16]
            files = {_VALUES: safetensors.numpy.save({"values": np.asarray(values[at])})}
            chunk.write(_USED, b"")
            FEATURES.write(chunk, files, FeatureChunk(ids=to_text(ids[at].astype("<u8"))))


def feature_chunks(store: Folder) -> list[Folder]:
    root = store / FOLDER
    keys = [key for key in root.children() if re.fullmatch("[0-9a-f]{64}", key)]
    return [root / key / name for key in keys for name in (root / key).children()]


def remove_stale_features(store: Folder, days: float) -> None:
    for chunk in feature_chunks(store):
        if chunk.age(_USED) >= timedelta(days=days):
            chunk.remove()
