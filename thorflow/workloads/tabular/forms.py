"""Fixes each numeric column's decimal and thousands marks, from all of its cells."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from thorflow.data.ledger import Ledger
from thorflow.data.sheet import Sheet
from thorflow.errors import InputError
from thorflow.settings import TableSettings
from thorflow.workloads.tabular.cells import FeatureTable
from thorflow.workloads.tabular.numbers import OTHER_MARK, Number, parse
from thorflow.workloads.tabular.schema import Columns, NumberForm

MARK_NAMES = {".": "point", ",": "comma"}
USUAL_DECIMAL = {",": ".", ";": ","}
"""By a file's separator. Spreadsheets take semicolons where the comma is the decimal mark."""
_AMBIGUOUS = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}([^0-9.,eE][^.,]*)?$"


class _Example(NamedTuple):
    cell: str
    number: Number
    where: str
    separator: str


def with_forms(
    columns: Columns,
    sheets: Iterable[Sheet],
    settings: TableSettings,
    ledger: Ledger,
    check: Callable[[], None] = lambda: None,
) -> Columns:
    """Reads the files through once. `check` can end that by raising."""
    examples: dict[str, dict[tuple[str, bool], _Example]] = {name: {} for name in columns.numeric}
    for sheet in sheets if columns.numeric else ():
        table = FeatureTable(sheet, columns)
        for batch in table.batches():
            check()
            for name, found in examples.items():
                cells = batch.columns[table.place(name)]
                for kind, index in _first_of_each_kind(cells):
                    cell = cells[index].as_py()
                    if kind not in found and (number := parse(cell)):
                        where = table.sheet.where(batch.lines[index])
                        found[kind] = _Example(cell, number, where, table.sheet.separator)
    shown = {each.number.decimal for found in examples.values() for each in found.values()} - {""}
    forms = tuple(
        _form(name, form.unit, list(examples[name].values()), shown, settings, ledger)
        for name, form in zip(columns.numeric, columns.forms, strict=True)
    )
    return columns.model_copy(update={"forms": forms})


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


def _form(
    name: str,
    unit: str,
    examples: list[_Example],
    shown: set[str],
    settings: TableSettings,
    ledger: Ledger,
) -> NumberForm:
    """`shown` are the decimal marks that the table's numeric columns leave no doubt about."""
    decimal = next((each.number.decimal for each in examples if each.number.decimal), "")
    if not decimal and settings.decimal_mark:
        decimal = "." if settings.decimal_mark == "point" else ","
        return NumberForm(decimal=decimal, thousands=OTHER_MARK[decimal], unit=unit)
    if not decimal and examples:
        decimal = _by_convention(name, examples, shown, ledger)
    other = OTHER_MARK.get(decimal, "")
    groups = any(other in each.cell and each.number.decimal != other for each in examples)
    return NumberForm(decimal=decimal, thousands=other if groups else "", unit=unit)


def _by_convention(name: str, examples: list[_Example], shown: set[str], ledger: Ledger) -> str:
    """For a column in which every number with a mark could be read two ways."""
    first = examples[0]
    if all("." in each.cell for each in examples) and "," not in shown:
        likely = {"."}
    else:
        likely = (shown | {USUAL_DECIMAL.get(first.separator, "")}) - {""}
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
