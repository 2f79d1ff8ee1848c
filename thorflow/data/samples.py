"""Which samples a split holds, by their content, so that two datasets can be compared."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Objects:
    """Where a sample shows any number of things, each with a class and a row of numbers."""

    counts: np.ndarray
    """Of each sample. `labels` and `rows` have the samples' objects end to end."""
    labels: np.ndarray
    rows: np.ndarray

    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def of_samples(self, chosen: np.ndarray) -> "Objects":
        counts = self.counts[chosen]
        ends = np.cumsum(self.counts)[chosen]
        places = np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)
        return Objects(counts, self.labels[places], self.rows[places])

    def only(self, kept: np.ndarray) -> "Objects":
        counts = np.bincount(self.owners()[kept], minlength=len(self.counts))
        return Objects(counts, self.labels[kept], self.rows[kept])

    def __add__(self, other: "Objects") -> "Objects":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Objects(*map(np.concatenate, pairs))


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
    objects: Objects | None = None
    """With these, `labels` are all 0, and `targets` hold the bits of each annotation's digest."""
    keys: np.ndarray | None = None
    """A digest of what `data.table.key` says of each. Unlike its id, it outlasts a new value."""
    group_ids: np.ndarray | None = None
    """Equal for copies, and for the samples of one patient, clip or customer."""

    @property
    def groups(self) -> np.ndarray:
        """Samples are independent evidence only as far as these differ."""
        return self.ids if self.group_ids is None else self.group_ids

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: np.ndarray) -> "Samples":
        arrays = {name: array[chosen] for name, array in self.arrays().items()}
        objects = self.objects and self.objects.of_samples(chosen)
        return Samples(classes=self.classes, objects=objects, **arrays)

    def __add__(self, other: "Samples") -> "Samples":
        """Both must have the same classes, as two splits of a dataset do."""
        theirs = other.arrays()
        arrays = {
            name: np.concatenate([array, theirs[name]])
            for name, array in self.arrays().items()
            if name in theirs
        }
        objects = self.objects + other.objects if self.objects and other.objects else None
        return Samples(classes=self.classes, objects=objects, **arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that have a value for each sample."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def labelled_ids(self) -> np.ndarray:
        """Equal only where the content, the class's name and the target are."""
        if self.objects and self.targets is not None:
            return self.ids ^ self.targets.view("<u4")
        digests = b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in self.classes)
        labelled = self.ids ^ np.frombuffer(digests, "<u8")[self.labels]
        return labelled if self.targets is None else labelled ^ self.targets.view("<u4")

    def first_copies(self) -> np.ndarray:
        """A mask that leaves out each repetition of a sample."""
        mask = np.zeros(len(self), bool)
        mask[np.unique(self.labelled_ids(), return_index=True)[1]] = True
        return mask

    def of_classes(self, names: Collection[str]) -> np.ndarray:
        """With objects: the samples that show any of those classes, or nothing at all."""
        if self.objects is None:
            return self._are_among(names)[self.labels]
        kept = self.objects.only(self._are_among(names)[self.objects.labels])
        return (kept.counts > 0) | (self.objects.counts == 0)

    def without_other_objects(self, names: Collection[str]) -> "Samples":
        if self.objects is None:
            return self
        return replace(self, objects=self.objects.only(self._are_among(names)[self.objects.labels]))

    def _are_among(self, names: Collection[str]) -> np.ndarray:
        wanted = set(names)
        return np.array([name in wanted for name in self.classes], bool)

    def flags(self, classes: Sequence[str] = ()) -> np.ndarray:
        """With objects: whether each sample shows each of these classes, by default its own."""
        assert self.objects is not None
        flags = np.zeros((len(self), len(classes or self.classes) + 1), bool)
        columns = class_indices(self.classes, classes or self.classes)  # -1 is the spare one
        flags[self.objects.owners(), columns[self.objects.labels]] = True
        return flags[:, :-1]

    def label_of(self, position: int) -> str:
        """In words."""
        if self.objects:
            labels = self.objects.of_samples(np.array([position])).labels
            return "; ".join(self.classes[label] for label in labels) or "no class"
        if self.targets is not None:
            return f"{self.targets[position]:.6g}"
        return self.classes[self.labels[position]]

    def counts(self) -> dict[str, int]:
        """The samples that show each class."""
        labels = self.labels
        if self.objects:
            pairs = self.objects.owners() * len(self.classes) + self.objects.labels
            labels = np.unique(pairs) % len(self.classes)
        totals = np.bincount(labels, minlength=len(self.classes))
        return dict(zip(self.classes, totals.tolist(), strict=True))


def class_indices(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    """Each name's index among the others, or -1."""
    places = {name: index for index, name in enumerate(among)}
    return np.array([places.get(name, -1) for name in names])
