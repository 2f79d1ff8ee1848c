"""Fixes each numeric column's decimal and thousands marks, from all of its cells."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thorflow.data.ledger import Ledger
from thorflow.data.numbers import OTHER_MARK, Number, parse
from thorflow.data.sheet import Sheet
from thorflow.errors import InputError
from thorflow.workloads.tabular.schema import NumberForm

MARK_NAMES = {".": "point", ",": "comma"}
USUAL_DECIMAL = {",": ".", ";": ","}
"""By a file's separator. Spreadsheets take semicolons where the comma is the decimal mark."""
_AMBIGUOUS = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}([^0-9.,eE][^.,]*)?$"


class _Example(NamedTuple):
    cell: str
    number: Number
    where: str
    separator: str


class Marks:
    """A column's first cell with each mark: one that could be read two ways, and one that can't."""

    def __init__(self) -> None:
        self.examples: dict[tuple[str, bool], _Example] = {}

    def add(self, cells: pa.Array, lines: np.ndarray, sheet: Sheet) -> None:
        for kind, index in _first_of_each_kind(cells):
            cell = cells[index].as_py()
            if kind not in self.examples and (number := parse(cell)):
                where = sheet.where(lines[index])
                self.examples[kind] = _Example(cell, number, where, sheet.separator)

    @property
    def shown(self) -> list[str]:
        """The decimal marks that its cells leave no doubt about."""
        return [each.number.decimal for each in self.examples.values() if each.number.decimal]


def number_forms(
    marks: Mapping[str, Marks], units: Mapping[str, str], setting: str | None, ledger: Ledger
) -> dict[str, NumberForm]:
    """For each column in `units`. `setting` is `data.table.decimal_mark`."""
    in_table = {mark for name in units for mark in marks[name].shown}
    forms = {}
    for name, unit in units.items():
        examples = list(marks[name].examples.values())
        decimal = next(iter(marks[name].shown), "")
        is_set = not decimal and setting is not None
        if is_set:
            decimal = "." if setting == "point" else ","
        elif examples and not decimal:
            decimal = _by_convention(name, examples, in_table, ledger)
        other = OTHER_MARK.get(decimal, "")
        groups = is_set or any(other in e.cell and e.number.decimal != other for e in examples)
        forms[name] = NumberForm(decimal=decimal, thousands=other if groups else "", unit=unit)
    return forms


def describe(name: str, form: NumberForm) -> str:
    facts = [
        form.decimal and f"decimal {MARK_NAMES[form.decimal]}",
        form.thousands and f"thousands {MARK_NAMES[form.thousands]}",
        form.unit and f"in {form.unit}",
    ]
    return f"{name} ({', '.join(filter(None, facts))})" if any(facts) else name


def _first_of_each_kind(cells: pa.Array) -> Iterator[tuple[tuple[str, bool], int]]:
    """A kind is a mark that the cell has, and whether that could be read two ways."""
    for mark in OTHER_MARK:
        has_mark = pc.match_substring(cells, mark)
        if has_mark.true_count:
            has_mark = pc.and_(has_mark, pc.match_substring_regex(cells, "[0-9]"))
            ambiguous = pc.match_substring_regex(cells, _AMBIGUOUS)
            for is_ambiguous, both in ((False, pc.and_not), (True, pc.and_)):
                if (index := pc.index(both(has_mark, ambiguous), True).as_py()) >= 0:
                    yield (mark, is_ambiguous), index


def _by_convention(name: str, examples: list[_Example], in_table: set[str], ledger: Ledger) -> str:
    """For a column in which every number with a mark could be read two ways."""
    first = examples[0]
    likely = (in_table | {USUAL_DECIMAL.get(first.separator, "")}) - {""}
    if "," not in in_table and all("." in each.cell for each in examples):
        # Between semicolons, and with no other hint, 1.250 is as often a thousand as not.
        likely = {"."} if "." in in_table else likely | {"."}
    value = first.number.value
    doubt = f"{first.where}: {name} is {first.cell!r}, which could be {value:g} or {value * 1000:g}"
    if len(likely) != 1:
        raise InputError(f"{doubt}. Set data.table.decimal_mark to point or comma.")
    (decimal,) = likely
    ledger.warn(
        f"{doubt}. The column is read with a decimal {MARK_NAMES[decimal]}. "
        "To say otherwise, set data.table.decimal_mark."
    )
    return decimal
