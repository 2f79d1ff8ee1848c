"""Random access to a prepared dataset."""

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
        index = safetensors.numpy.load(self._bundle.read(f"{name}.safetensors"))
        return Split(index, self._bundle.meta["splits"][name]["shards"], self._shards)

    def check(self) -> None:
        """Raise CorruptError if an index is damaged or a shard is gone. It reads no shard."""
        stored = self._shards.stored()
        for name, split in self._bundle.meta["splits"].items():
            self._bundle.read(f"{name}.safetensors")
            if not stored.issuperset(split["shards"]):
                raise CorruptError(f"A shard of {self._bundle.folder.url} is missing.")


def dataset_folder(store: Folder, fingerprint: str) -> Folder:
    return store / "datasets" / fingerprint
