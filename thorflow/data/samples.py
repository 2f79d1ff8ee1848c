"""Which samples a split holds, by their content, so that two datasets can be compared."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Samples:
    ids: np.ndarray
    """A 64-bit digest of each one's content, without its label."""
    labels: np.ndarray
    """Indices into `classes`."""
    classes: tuple[str, ...]
    """A workload without classes has just one."""
    targets: np.ndarray | None = None
    """A float32 for each, where the truth is a number and no class."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: np.ndarray) -> "Samples":
        targets = None if self.targets is None else self.targets[chosen]
        return Samples(self.ids[chosen], self.labels[chosen], self.classes, targets)

    def __add__(self, other: "Samples") -> "Samples":
        """Both must have the same classes, as two splits of a dataset do."""
        ids = np.concatenate([self.ids, other.ids])
        labels = np.concatenate([self.labels, other.labels])
        if self.targets is None or other.targets is None:
            return Samples(ids, labels, self.classes)
        return Samples(ids, labels, self.classes, np.concatenate([self.targets, other.targets]))

    def labelled_ids(self) -> np.ndarray:
        """Equal only where the content, the class's name and the target are."""
        digests = b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in self.classes)
        labelled = self.ids ^ np.frombuffer(digests, "<u8")[self.labels]
        return labelled if self.targets is None else labelled ^ self.targets.view("<u4")

    def first_copies(self) -> np.ndarray:
        """A mask that leaves out each repetition of a sample."""
        mask = np.zeros(len(self), bool)
        mask[np.unique(self.labelled_ids(), return_index=True)[1]] = True
        return mask

    def of_classes(self, names: Collection[str]) -> np.ndarray:
        wanted = set(names)
        return np.array([name in wanted for name in self.classes], bool)[self.labels]

    def counts(self) -> dict[str, int]:
        totals = np.bincount(self.labels, minlength=len(self.classes))
        return dict(zip(self.classes, totals.tolist(), strict=True))


def class_indices(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    """Each name's index among the others, or -1."""
    places = {name: index for index, name in enumerate(among)}
    return np.array([places.get(name, -1) for name in names])
