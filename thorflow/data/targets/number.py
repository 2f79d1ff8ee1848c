"""The target of an image that is labelled with a number."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thorflow.data.index import StoredImage
from thorflow.data.targets.label_checks import refuse_two_labels
from thorflow.data.targets.labels import LabelTarget
from thorflow.errors import InputError

NAME = "value"
"""Its one class."""
LARGEST = 1e30
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_MAY_BE_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class NumberTarget(LabelTarget):
    def options(self) -> Any:
        return "number"

    def settle(self) -> None:
        super().settle()
        refuse_two_labels(self.source)
        cells = self.cells()
        has_decimal_comma = any("," in c and not _MAY_BE_GROUPED.fullmatch(c) for _, c, _ in cells)
        self._values = {}
        for position, cell, line in cells:
            where = f"{line or self.source.location}: the label {cell[:40]!r}"
            if not _NUMBER.fullmatch(cell) or abs(value := float(cell.replace(",", "."))) > LARGEST:
                raise InputError(f"{where} is no plain number, such as 12.5.")
            if ("." if has_decimal_comma else ",") in cell:
                raise InputError(
                    f"{where} could have a thousands mark. Write all labels with a decimal point, "
                    "and without thousands marks."
                )
            self._values[position] = value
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
