"""The samples that a model was trained and validated on. They are published with it, so the gate
needs neither its dataset nor its parents."""

from dataclasses import dataclass, fields

import numpy as np
import safetensors.numpy

from thorflow.data.samples import Objects, Samples

FILE = "samples.safetensors"


@dataclass(frozen=True)
class SeenSamples:
    train: Samples
    val: Samples
    inherited: np.ndarray
    """Ids of further samples that count as seen: its ancestors', and copies of any of them."""
    outputs: np.ndarray | None = None
    """The model's own, for `val`."""

    def trained_ids(self) -> np.ndarray:
        """Of samples, and of their groups."""
        return np.unique(np.concatenate([self.train.ids, self.train.groups, self.inherited]))

    def has_seen(self, samples: Samples) -> np.ndarray:
        """Whether it or an ancestor was trained on each, on a copy of it, or on its group."""
        trained = self.trained_ids()
        return np.isin(samples.ids, trained) | np.isin(samples.groups, trained)

    def encode(self) -> bytes:
        assert self.outputs is not None
        arrays = {"val_outputs": self.outputs, "inherited_ids": self.inherited}
        for name, split in (("train", self.train), ("val", self.val)):
            arrays |= {f"{name}_{field}": array for field, array in split.arrays().items()}
            if split.objects:
                arrays |= {f"{name}_object_{part}": a for part, a in vars(split.objects).items()}
        return safetensors.numpy.save({n: np.ascontiguousarray(a) for n, a in arrays.items()})

    @classmethod
    def decode(cls, data: bytes, classes: tuple[str, ...]) -> "SeenSamples":
        arrays = safetensors.numpy.load(data)

        def split(name: str) -> Samples:
            ids = arrays[f"{name}_ids"]
            labels = arrays[f"{name}_labels"]
            targets, keys, groups = (
                arrays.get(f"{name}_{field}") for field in ("targets", "keys", "group_ids")
            )
            parts = [arrays.get(f"{name}_object_{part.name}") for part in fields(Objects)]
            objects = None if parts[0] is None else Objects(*parts)
            return Samples(ids, labels, classes, targets, objects, keys, groups)

        return cls(split("train"), split("val"), arrays["inherited_ids"], arrays["val_outputs"])
