"""Reads one file's cells of a numeric column in the form that is stored with the model.

A cell's value follows from the cell, the model and the file's separator, never from other rows.
"""

import math

from thorflow.data.numbers import OTHER_MARK, Number, parse
from thorflow.errors import InputError
from thorflow.workloads.tabular.cells import FeatureTable
from thorflow.workloads.tabular.forms import MARK_NAMES, USUAL_DECIMAL
from thorflow.workloads.tabular.schema import Columns, NumberForm

_PLAUSIBLE_DEVIATIONS = 4


def signed_log(value: float) -> float:
    # Not NumPy's, whose last bit differs between processors: a row's side follows from this.
    return math.copysign(math.log1p(abs(value)), value)


class NumericColumn:
    def __init__(self, table: FeatureTable, columns: Columns, name: str) -> None:
        self._sheet = table.sheet
        self._columns = columns
        self._name = name
        form = None
        if table.place(name) in table.sheet.typed:
            form = NumberForm(decimal=".")
        elif name == columns.label:
            form = columns.label_form
        elif columns.forms:
            form = columns.forms[columns.numeric.index(name)]
        self._has_form = form is not None
        self._form = form or NumberForm()
        # By decimal mark, the first cell that shows it, and the first that was taken to have it.
        self._shown: dict[str, tuple[str, int]] = {}
        self._assumed: dict[str, tuple[str, int]] = {}

    def logarithm(self, cell: str, line: int) -> float:
        return signed_log(self.value(cell, line))

    def value(self, cell: str, line: int) -> float:
        """NaN if it is missing."""
        number = parse(cell)
        if number is None or (number.unit != self._form.unit and not self._fits_unit(number)):
            wanted = f"a number in {self._form.unit}" if self._form.unit else "a plain number"
            raise InputError(
                f"{self._quote(cell, line)}, not {wanted}. "
                "Mend it, or name the column in data.table.categorical."
            )
        decimal = number.decimal
        seen = self._shown
        if number.ambiguous:
            if (value := self._only_plausible(number)) is not None:
                return value
            decimal = self._decimal_mark(number.ambiguous)
            seen = self._assumed
            if not decimal:
                grouped = number.read_with(OTHER_MARK[number.ambiguous])
                raise InputError(
                    f"{self._quote(cell, line)}, which could be {number.value} or {grouped}. "
                    "Write it without a thousands mark or with a fourth decimal, or train with "
                    "data.table.decimal_mark set."
                )
        if decimal and decimal not in seen:
            seen[decimal] = cell, line
            self._check_marks_agree()
        return number.read_with(decimal)

    def _fits_unit(self, number: Number) -> bool:
        if number.unit:
            return number.unit.casefold() == self._form.unit.casefold()
        # Among percentages, 0.5 could be a half.
        return self._form.unit != "%" or number.value == 0 or math.isnan(number.value)

    def _decimal_mark(self, mark: str) -> str:
        """For a cell such as 1,250 with this mark. Empty if nothing tells."""
        form = self._form
        separator = self._sheet.separator
        if form.decimal:
            known = mark in (form.decimal, form.thousands)
            return form.decimal if known or form.decimal == USUAL_DECIMAL.get(separator) else ""
        if separator == ";":
            return "" if self._has_form else mark
        return "." if "." in (mark, USUAL_DECIMAL.get(separator)) else ""

    def _only_plausible(self, number: Number) -> float | None:
        """Between semicolons both marks are common. A model that was stored without its forms
        still knows the size of its training values, and the readings differ a thousandfold."""
        columns = self._columns
        if self._has_form or not columns.mean or self._sheet.separator != ";":
            return None
        index = columns.numeric.index(self._name)
        mean = columns.mean[index]
        reach = _PLAUSIBLE_DEVIATIONS * columns.std[index]
        values = map(number.read_with, OTHER_MARK)
        plausible = [value for value in values if abs(signed_log(value) - mean) <= reach]
        return plausible[0] if len(plausible) == 1 else None

    def _check_marks_agree(self) -> None:
        for decimal, assumed in self._assumed.items():
            if shown := self._shown.get(other := OTHER_MARK[decimal]):
                raise InputError(
                    f"{self._quote(*assumed)}, which would be read with a decimal "
                    f"{MARK_NAMES[decimal]}, but {shown[0]!r} on line {shown[1]} has a decimal "
                    f"{MARK_NAMES[other]}. Write the whole column with a decimal "
                    f"{MARK_NAMES[decimal]}, or name it in data.table.categorical."
                )

    def _quote(self, cell: str, line: int) -> str:
        return f"{self._sheet.where(line)}: {self._name} is {cell[:40]!r}"
