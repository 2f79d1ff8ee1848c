"""The target of an image that has any number of classes."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thorflow.data.index import StoredImage
from thorflow.data.ledger import counted, some
from thorflow.data.sources.samples import MARKED_APART, NO_LABEL, Sample, spelling_key
from thorflow.data.targets.label_checks import SEPARATOR, refuse_two_labels, split_labels
from thorflow.data.targets.labels import LabelTarget
from thorflow.errors import InputError


class SeveralClassesTarget(LabelTarget):
    def options(self) -> Any:
        return "classes"

    def samples(self) -> Iterable[Sample]:
        return (s._replace(problem="") if s.problem == NO_LABEL else s for s in super().samples())

    def settle(self) -> None:
        source = self.source
        super().settle()
        refuse_two_labels(source)
        cells = self.cells()
        distinct = {cell for _, cell, _ in cells}
        has_separators = any(MARKED_APART in cell or SEPARATOR.search(cell) for cell in distinct)
        by_cell = {cell: sorted(split_labels(cell, not has_separators)) for cell in distinct}
        if not has_separators and any(len(names) > 1 for names in by_cell.values()):
            source.ledger.decide("Spaces part the classes in a cell.")
        self._names = {position: by_cell[cell] for position, cell, _ in cells}
        counts = Counter(name for names in self._names.values() for name in names)
        _refuse_two_spellings(source.location, counts)
        if plain := sum(not names for names in self._names.values()):
            source.ledger.decide(f"{counted(plain, 'image')} without a label have no class.")
        self.hold_out_by(
            {
                position: min(names, key=lambda name: (counts[name], name), default="")
                for position, names in self._names.items()
            }
        )

    def classes(self, images: Iterator[StoredImage]) -> Sequence[str]:
        source = self.source
        shown: dict[str, set[str]] = {split: set() for split in source.splits}
        for image in images:
            shown[image.split].update(self._names[image.position])
        if not (known := shown[source.splits[0]]):
            raise InputError(f"No image of {source.location} has a class.")
        if unknown := sorted(shown["val"] - known):
            raise InputError(
                f"{source.location} has validation classes with no usable training image: "
                f"{some(unknown)}. Add training images, or remove those labels."
            )
        return sorted(known)

    def digest(self, position: int, class_name: str) -> bytes:
        return hashlib.sha256(MARKED_APART.join(self._names[position]).encode()).digest()

    def counted_as(self, image: StoredImage) -> Iterable[str]:
        return self._names[image.position]

    def columns(
        self, images: Sequence[StoredImage], labels: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        names = [self._names[image.position] for image in images]
        digests = b"".join(self.digest(image.position, "")[:4] for image in images)
        return {
            "class_digests": np.frombuffer(digests, "<i4"),
            "class_counts": np.array(list(map(len, names)), np.int32),
            "class_labels": np.array([labels[name] for own in names for name in own], np.int32),
        }

    def identity(self, classes: Sequence[str]) -> list[Any]:
        return ["classes 1", classes]


def _refuse_two_spellings(location: str, names: Iterable[str]) -> None:
    alike = defaultdict(list)
    for name in names:
        alike[spelling_key(name)].append(name)
    if twice := [" and ".join(each) for each in alike.values() if len(each) > 1]:
        raise InputError(f"{location} spells a class in two ways: {some(twice)}. Use one.")
