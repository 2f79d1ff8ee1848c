"""The target of an image that has one class."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thorflow.data.dataset import FINGERPRINT_VERSION
from thorflow.data.index import StoredImage
from thorflow.data.ledger import some
from thorflow.data.sources.samples import class_name, loosely
from thorflow.data.sources.source import SAY_OUTRIGHT, Source
from thorflow.data.targets.label_checks import (
    refuse_amounts,
    refuse_several_classes,
    refuse_two_labels,
    warn_of_odd_labels,
)
from thorflow.data.targets.labels import LabelTarget
from thorflow.errors import InputError


class ClassTarget(LabelTarget):
    is_class = True

    def __init__(self, source: Source, is_sure: bool = False) -> None:
        """`is_sure` says that `data.target` or a model leaves no doubt of the labels' kind."""
        super().__init__(source)
        self._is_sure = is_sure

    def options(self) -> Any:
        return self._is_sure

    def settle(self) -> None:
        source = self.source
        super().settle()
        refuse_several_classes(source, self._is_sure)
        refuse_two_labels(source)
        self._match_spellings()
        classes = list(self._classes(source.splits[0]))
        if not self._is_sure:
            refuse_amounts(source, classes)
        warn_of_odd_labels(source, classes)

    def check(self) -> None:
        super().check()
        self.classes(iter(()))

    def digest(self, position: int, class_name: str) -> bytes:
        return f"{class_name}\0".encode()

    def columns(
        self, images: Sequence[StoredImage], labels: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        return {"label": np.array([labels[image.class_name] for image in images], np.int32)}

    def identity(self, classes: Sequence[str]) -> list[Any]:
        return [FINGERPRINT_VERSION, classes, self.mean]

    def classes(self, images: Iterator[StoredImage]) -> list[str]:
        """Those with training images not known to be unusable, in their labels' order."""
        names = {split: set(self._classes(split)) for split in self.source.splits}
        if unknown := sorted(names["val"] - names[self.source.splits[0]]):
            raise InputError(
                f"{self.source.location} has validation classes with no usable training image: "
                f"{some(unknown)}. Add training images, or rename those classes, or leave "
                "them out with data.exclude."
            )
        if "train" in names and len(names["train"]) < 2:
            raise InputError(
                f"{self.source.location} has one training class, {some(list(names['train']))}. "
                f"Training needs two. {SAY_OUTRIGHT}"
            )
        given = {name: index for index, name in enumerate(self._layout.classes)}
        numbered = all(name.isdecimal() for name in names[self.source.splits[0]])
        return sorted(
            names[self.source.splits[0]],
            key=lambda name: (given.get(name, len(given)), len(name) * numbered, name),
        )

    def _match_spellings(self) -> None:
        """val/Sea_Lion is train/sea lion, if no other class is spelled like that."""
        known = set(map(class_name, self._layout.spellings)) or set(self._classes("train"))
        alike: dict[str, list[str]] = {}
        for name in known:
            alike.setdefault(loosely(name), []).append(name)
        renamed = {
            name: matches[0]
            for name in sorted(set(self._classes("val")) - known)
            if len(matches := alike.get(loosely(name), [])) == 1
        }
        if renamed:
            self.source.database.create_function("spelled", 1, lambda name: renamed.get(name, name))
            self.source.database.execute(
                "UPDATE samples SET class = spelled(class) WHERE split = 'val'"
            )
            pairs = some([f"{old} is {new}" for old, new in renamed.items()])
            self.source.ledger.decide(f"Validation spells some classes another way: {pairs}.")
