"""The samples that a model was trained and validated on. They are published with it, so the gate
needs neither its dataset nor its parents."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from thorflow.data.samples import Samples

FILE = "samples.safetensors"


@dataclass(frozen=True)
class Exposure:
    train: Samples
    val: Samples
    inherited: np.ndarray
    """Ids of further samples, on which the weights that it started from were trained."""
    outputs: np.ndarray | None = None
    """The model's own, for `val`."""

    def trained_ids(self) -> np.ndarray:
        return np.union1d(self.train.ids, self.inherited)

    def encode(self) -> bytes:
        assert self.outputs is not None
        arrays = {
            "train_ids": self.train.ids,
            "train_labels": self.train.labels,
            "val_ids": self.val.ids,
            "val_labels": self.val.labels,
            "val_outputs": self.outputs,
            "inherited_ids": self.inherited,
        }
        return safetensors.numpy.save({n: np.ascontiguousarray(a) for n, a in arrays.items()})

    @classmethod
    def decode(cls, data: bytes, classes: tuple[str, ...]) -> "Exposure":
        arrays = safetensors.numpy.load(data)
        return cls(
            train=Samples(arrays["train_ids"], arrays["train_labels"], classes),
            val=Samples(arrays["val_ids"], arrays["val_labels"], classes),
            inherited=arrays["inherited_ids"],
            outputs=arrays["val_outputs"],
        )
