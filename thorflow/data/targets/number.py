"""The target of an image that is labelled with a number."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thorflow.data.index import StoredImage
from thorflow.data.numbers import OTHER_MARK, parse
from thorflow.data.targets.label_checks import refuse_two_labels
from thorflow.data.targets.labels import LabelTarget
from thorflow.errors import InputError

NAME = "value"
"""Its one class."""
LARGEST = 1e30


class NumberTarget(LabelTarget):
    def options(self) -> Any:
        return "number"

    def settle(self) -> None:
        super().settle()
        refuse_two_labels(self.source)
        cells = self.cells()
        numbers = {cell: parse(cell) for _, cell, _ in cells}
        shown = {number.decimal for number in numbers.values() if number} - {""}
        decimal = "," if "," in shown else "."
        # Beside 980, the label 1.250 may be a thousand.
        is_sure = shown or all(number and number.ambiguous for number in numbers.values())
        self._values = {}
        for position, cell, line in cells:
            where = f"{line or self.source.location}: the label {cell[:40]!r}"
            number = numbers[cell]
            if number is None or number.unit or not abs(number.value) <= LARGEST:
                raise InputError(f"{where} is no plain number, such as 12.5.")
            has_other_mark = OTHER_MARK[decimal] in (number.ambiguous, number.decimal)
            if has_other_mark or (number.ambiguous and not is_sure):
                raise InputError(
                    f"{where} could have a thousands mark. Write all labels with a decimal point, "
                    "as in 980.0, and without thousands marks."
                )
            self._values[position] = number.value
        self.hold_out_by(dict.fromkeys(self._values, NAME))

    def classes(self, images: Iterator[StoredImage]) -> Sequence[str]:
        values = {self._values[image.position] for image in images if image.split == "train"}
        if len(values) == 1:
            raise InputError(f"All training images of {self.source.location} have one label.")
        return [NAME]

    def digest(self, position: int, class_name: str) -> bytes:
        return struct.pack("<f", self._values[position])

    def counted_as(self, image: StoredImage) -> Iterable[str]:
        return [NAME]

    def columns(
        self, images: Sequence[StoredImage], labels: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        return {"value": np.array([self._values[image.position] for image in images], np.float32)}

    def identity(self, classes: Sequence[str]) -> list[Any]:
        return ["number 1"]
