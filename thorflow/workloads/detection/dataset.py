"""How a prepared dataset holds boxes. Its images are stored as a classifier's are."""

from dataclasses import replace

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.readers.annotations import Kind
from thorflow.data.samples import Objects, Samples

BOX_COLUMNS = ("box_counts", "box_labels", "box_rows")
"""A row is a box's corners, in the upright image's pixels, and its `Kind`."""


def samples_of(dataset: PreparedDataset, split: str) -> Samples:
    index = dataset.index(split, ("box_digests", *BOX_COLUMNS))
    objects = Objects(*(index[column] for column in BOX_COLUMNS))
    return replace(
        dataset.samples(split), targets=index["box_digests"].view("<f4"), objects=objects
    )


def objects_of(dataset: PreparedDataset, split: str) -> Objects:
    return Objects(*dataset.index(split, BOX_COLUMNS).values())


def image_shapes(dataset: PreparedDataset, split: str) -> np.ndarray:
    """A row of height and width for each."""
    return np.stack(list(dataset.index(split, ("height", "width")).values()), 1)


def is_plain(objects: Objects) -> np.ndarray:
    return objects.rows[:, 4] == Kind.PLAIN


class ByImage:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._ends = np.cumsum(objects.counts)

    def __getitem__(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Its labels and rows."""
        own = slice(self._ends[position] - self._objects.counts[position], self._ends[position])
        return self._objects.labels[own], self._objects.rows[own]
