"""Random access to a prepared dataset."""

import fnmatch
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from thorflow.data.images import Encoded, Picture, decode_rgb
from thorflow.data.shards import Shards, stored_shards
from thorflow.errors import CorruptError, InputError
from thorflow.settings import CacheSettings, Preprocessing
from thorflow.storage.bundle import open_bundle
from thorflow.storage.folder import Folder

KIND, VERSION = "dataset", 1
INDEX_COLUMNS = ("label", "shard", "offset", "length", "height", "width", "raw")


class Split:
    def __init__(self, index: dict[str, np.ndarray], checksums: list[str], shards: Shards) -> None:
        self.labels: np.ndarray = index["label"]
        self._places = np.stack([index[column] for column in INDEX_COLUMNS[1:]], axis=1)
        self._checksums = checksums
        self._shards = shards

    def __len__(self) -> int:
        return len(self.labels)

    def image(self, position: int) -> Picture:
        """Any thread may call this."""
        shard, offset, length, height, width, raw = self._places[position].tolist()
        data = self._shards.read(self._checksums[shard], offset, length)
        if raw:
            return np.frombuffer(data, np.uint8).reshape(height, width, 3)
        return Encoded(data, height, width)

    def pixels(self, position: int) -> np.ndarray:
        """One image as read-only uint8 of shape (height, width, 3)."""
        image = self.image(position)
        return decode_rgb(image.data) if isinstance(image, Encoded) else np.asarray(image)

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
        self._store, self._cache = Folder(store), cache
        self.folder = dataset_folder(self._store, fingerprint)
        bundle = open_bundle(self.folder, KIND, VERSION)
        if bundle is None:
            raise CorruptError(f"There is no prepared dataset at {self.folder.url}.")
        self._bundle = bundle
        self.classes: tuple[str, ...] = tuple(bundle.meta["classes"])
        self.splits: dict[str, Any] = bundle.meta["splits"]
        self.columns: dict[str, Any] | None = bundle.meta.get("columns")
        """Of a table."""

    def shards(self) -> Shards:
        return Shards(self._store, self._cache)

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise InputError(f"The dataset at {self.folder.url} has no {name} split.")
        parts = [
            safetensors.numpy.load(self._bundle.read(file)) for file in self._index_files(name)
        ]
        index = {
            column: np.concatenate([part[column] for part in parts]) for column in INDEX_COLUMNS
        }
        return Split(index, self.splits[name]["shards"], self.shards())

    def preprocessing(self, asked: Preprocessing) -> Preprocessing:
        """A source's mean file takes the place of the default mean."""
        mean = self._bundle.meta["mean"]
        if mean is None or asked.mean != Preprocessing().mean:
            return asked
        return asked.model_copy(update={"mean": tuple(mean)})

    def check(self) -> None:
        """Raise CorruptError if an index is damaged or a shard is gone. It reads no shard."""
        stored = stored_shards(self._store)
        for name, split in self.splits.items():
            for file in self._index_files(name):
                self._bundle.read(file)
            if not stored.issuperset(split["shards"]):
                raise CorruptError(f"A shard of {self.folder.url} is missing.")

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


def remove_datasets(store: Folder, fingerprints: Collection[str]) -> None:
    """With those of their shards that no other dataset has."""
    if not fingerprints:
        return
    others = datasets_in(store).difference(fingerprints)
    for checksum in _shards_of(store, fingerprints) - _shards_of(store, others):
        (store / "shards").delete(checksum)
    for fingerprint in fingerprints:
        dataset_folder(store, fingerprint).remove()


def _shards_of(store: Folder, fingerprints: Collection[str]) -> set[str]:
    return {
        checksum
        for fingerprint in fingerprints
        if (bundle := open_bundle(dataset_folder(store, fingerprint), KIND, VERSION))
        for split in bundle.meta["splits"].values()
        for checksum in split["shards"]
    }
