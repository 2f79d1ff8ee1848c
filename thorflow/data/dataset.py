"""Random access to a prepared dataset."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import safetensors.numpy

from thorflow.data.images import decode_rgb
from thorflow.data.shards import Shards
from thorflow.errors import CorruptError, InputError
from thorflow.store.bundle import open_bundle
from thorflow.store.folder import Folder

KIND, VERSION = "dataset", 1
INDEX_COLUMNS = ("label", "shard", "offset", "length", "height", "width", "raw")


class Split:
    def __init__(self, index: dict[str, np.ndarray], checksums: list[str], shards: Shards) -> None:
        self.labels: np.ndarray = index["label"].astype(np.int32)
        self._places = np.stack([index[column] for column in INDEX_COLUMNS[1:]], axis=1)
        self._checksums = checksums
        self._shards = shards

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, position: int) -> np.ndarray:
        """One image as read-only uint8 of shape (height, width, 3). Any thread may call this."""
        shard, offset, length, height, width, raw = self._places[position].tolist()
        data = self._shards.view(self._checksums[shard])[offset : offset + length]
        if raw:
            return np.frombuffer(data, np.uint8).reshape(height, width, 3)
        return decode_rgb(data)


class PreparedDataset:
    def __init__(self, store: str, fingerprint: str) -> None:
        folder = dataset_folder(Folder(store), fingerprint)
        bundle = open_bundle(folder, KIND, VERSION)
        if bundle is None:
            raise CorruptError(f"There is no prepared dataset at {folder.url}.")
        self._bundle = bundle
        self._shards = Shards(Folder(store))
        self.classes: tuple[str, ...] = tuple(bundle.meta["classes"])

    def split(self, name: Literal["train", "val"]) -> Split:
        if name not in self._bundle.meta["splits"]:
            raise InputError(f"The dataset at {self._bundle.folder.url} has no {name} split.")
        return Split(self.index(name), self.shards(name), self._shards)

    def index(self, split: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(self._bundle.read(f"{split}.safetensors"))

    def shards(self, split: str) -> list[str]:
        return self._bundle.meta["splits"][split]["shards"]

    def check(self) -> None:
        """Raise CorruptError if an index is damaged or a shard is gone. It reads no shard."""
        stored = self._shards.stored()
        for name, split in self._bundle.meta["splits"].items():
            self._bundle.read(f"{name}.safetensors")
            if not stored.issuperset(split["shards"]):
                raise CorruptError(f"A shard of {self._bundle.folder.url} is missing.")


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
        Shards(store).delete(checksum)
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
