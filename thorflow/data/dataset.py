"""Random access to a prepared dataset."""

import copy
import fnmatch
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from thorflow.data.hashing import file_ids
from thorflow.data.images import Encoded, Picture, decode_rgb
from thorflow.data.pixel_mapping import PixelMapping
from thorflow.data.samples import Objects, Samples
from thorflow.data.shards import Shards, is_damaged, stored_shards
from thorflow.errors import CorruptError, InputError
from thorflow.settings import CacheSettings, Preprocessing
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET

FINGERPRINT_VERSION = 1
"""Raising it makes every source a new dataset."""
INDEX_COLUMNS = ("label", "shard", "offset", "length", "height", "width", "raw")
_SEVERAL_CLASSES = ("class_digests", "class_counts", "class_labels")


class Location(NamedTuple):
    file: str
    offset: int
    length: int
    height: int
    width: int
    raw: int


def as_picture(data: bytes, height: int, width: int, raw: int) -> Picture:
    if raw:
        return np.frombuffer(data, np.uint8).reshape(height, width, 3)
    return Encoded(data, height, width)


class Split:
    def __init__(
        self,
        index: dict[str, np.ndarray],
        checksums: Sequence[str],
        shards: Shards,
        mapping: PixelMapping,
    ) -> None:
        self._mapping = mapping
        self.labels: np.ndarray = index["label"]
        self._places = np.stack([index[column] for column in INDEX_COLUMNS[1:]], axis=1)
        self._checksums = checksums
        self._shards = shards

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, positions: np.ndarray, labels: np.ndarray) -> "Split":
        """Those images. `labels` has a class, a number or a row for each of the whole split."""
        part = copy.copy(self)
        part.labels = labels[positions]
        part._places = self._places[positions]
        return part

    def image(self, position: int) -> Picture:
        """Any thread may call this."""
        shard, offset, length, height, width, raw = self._places[position].tolist()
        return as_picture(
            self._shards.read(self._checksums[shard], offset, length), height, width, raw
        )

    def locations(self, positions: np.ndarray) -> list[Location]:
        """For another process to read. The cache may evict a file before it does."""
        places = self._places[positions].tolist()
        files = {n: str(self._shards.fetch(self._checksums[n])) for n in {p[0] for p in places}}
        return [Location(files[shard], *place) for shard, *place in places]

    def pixels(self, position: int) -> np.ndarray:
        """One image as read-only uint8 of shape (height, width, 3)."""
        image = self.image(position)
        return (
            decode_rgb(image.data, self._mapping)
            if isinstance(image, Encoded)
            else np.asarray(image)
        )

    def fetches(self, positions: np.ndarray) -> list[Callable[[], object]]:
        """What brings their shards to this machine, if the cache can hold them beside as many."""
        places = self._places[positions]
        if not self._shards.can_hold(3 * int(places[:, 2].sum(dtype=np.int64))):
            return []
        return [partial(self._shards.fetch, self._checksums[n]) for n in np.unique(places[:, 0])]


class PreparedDataset:
    def __init__(
        self, store: str, fingerprint: str, cache: CacheSettings = CacheSettings()
    ) -> None:
        self._store = Folder(store)
        self._cache = cache
        self.folder = dataset_folder(self._store, fingerprint)
        bundle = DATASET.open(self.folder)
        if bundle is None:
            raise CorruptError(f"There is no prepared dataset at {self.folder.url}.")
        self._bundle = bundle
        self.record = bundle.meta
        self.classes = bundle.meta.classes
        self.splits = bundle.meta.model_dump()["splits"]

    def shards(self) -> Shards:
        return Shards(self._store, self._cache)

    def split(self, name: str) -> Split:
        index = self.index(name, INDEX_COLUMNS)
        return Split(index, self.record.splits[name].shards, self.shards(), self.record)

    def samples(self, split: str) -> Samples:
        """An image is known by its file's bytes, whatever its name or place."""
        index = self.index(split, ("file_sha256", "label", "group", "value", *_SEVERAL_CLASSES))
        targets = index.get("value")
        objects = None
        if "class_counts" in index:
            digests, counts, labels = (index[column] for column in _SEVERAL_CLASSES)
            targets = digests.view("<f4")
            objects = Objects(counts, labels, np.zeros((len(labels), 0), np.float32))
        ids = file_ids(index["file_sha256"])
        groups = index.get("group")
        return Samples(ids, index["label"], self.classes, targets, objects, group_ids=groups)

    def has_images(self, split: str) -> bool:
        return bool(fnmatch.filter(self._bundle.files, f"{split}.*.files.json"))

    def preprocessing(self, asked: Preprocessing) -> Preprocessing:
        """The source's mean file and pixel mapping take the place of the defaults."""
        own = self.record.model_dump(
            include={"mean", "value_range", "background"}, exclude_none=True
        )
        defaults = Preprocessing()
        unset = {key: own[key] for key in own if getattr(asked, key) == getattr(defaults, key)}
        return asked.model_copy(update=unset)

    def check(self) -> None:
        """Raise CorruptError if an index is damaged or a shard is gone. It reads no shard."""
        stored = stored_shards(self._store)
        for name in self.record.splits:
            for file in self._index_files(name):
                self._bundle.read(file)
        if not stored >= self.record.shards:
            raise CorruptError(f"A shard of {self.folder.url} is missing.")

    def index(self, split: str, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of the columns that it has."""
        if split not in self.record.splits:
            raise InputError(f"The dataset at {self.folder.url} has no {split} split.")
        parts = [safetensors.numpy.load(self._bundle.read(f)) for f in self._index_files(split)]
        stored = [column for column in columns if parts and column in parts[0]]
        return {column: np.concatenate([part[column] for part in parts]) for column in stored}

    def _index_files(self, split: str) -> list[str]:
        return sorted(fnmatch.filter(self._bundle.files, f"{split}.*.safetensors"))


def dataset_folder(store: Folder, fingerprint: str) -> Folder:
    return store / "datasets" / fingerprint


def is_whole(store: str, fingerprint: str) -> bool:
    try:
        PreparedDataset(store, fingerprint).check()
    except CorruptError:
        return False
    return True


def datasets_in(store: Folder) -> set[str]:
    return set((store / "datasets").children())


def discard_damaged_shards(store: str, fingerprint: str) -> None:
    """It reads them all. The next preparation writes them anew."""
    root = Folder(store)
    if bundle := DATASET.open_if_whole(dataset_folder(root, fingerprint)):
        for checksum in bundle.meta.shards:
            if is_damaged(root, checksum):
                (root / "shards").delete(checksum)
