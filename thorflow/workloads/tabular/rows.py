"""A table's rows as a model needs them: numbers, and a checksum for each category."""

import itertools
import math
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from thorflow.data.groups import NO_NAME, name_id
from thorflow.data.hashing import mixed
from thorflow.data.ledger import Ledger
from thorflow.data.numbers import GAPS, MISSING
from thorflow.data.sheet import Sheet
from thorflow.data.sources.patterns import folded
from thorflow.data.targets.number import LARGEST
from thorflow.errors import InputError
from thorflow.workloads.tabular.cells import FeatureTable
from thorflow.workloads.tabular.columns import class_of
from thorflow.workloads.tabular.dates import date_numbers
from thorflow.workloads.tabular.numeric_column import NumericColumn
from thorflow.workloads.tabular.schema import Columns

SHARD_ROWS = 32_768
_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])


class Row(NamedTuple):
    line: int
    label: str | float
    numbers: list[float]
    """Signed logarithms, then the parts of dates. NaN is missing."""
    categories: list[int]
    key: int = NO_NAME
    group: int = NO_NAME


def code(text: str) -> int:
    return zlib.crc32(text.encode())


def record_type(columns: Columns) -> np.dtype:
    """How a row is stored."""
    numbers = len(columns.numbers)
    categories = len(columns.categorical)
    return np.dtype(
        [("label", "<u4"), ("numbers", "<f4", (numbers,)), ("categories", "<u4", (categories,))]
    )


def as_records(rows: Iterable[Row], columns: Columns) -> np.ndarray:
    return np.array(
        [(_stored(row.label), row.numbers, row.categories) for row in rows], record_type(columns)
    )


def _stored(label: str | float) -> int:
    """A class's checksum, or a number's bits."""
    return code(label) if isinstance(label, str) else int(np.float32(label).view("<u4"))


def read_rows(
    sheet: Sheet, columns: Columns, *, labelled: bool = True, ledger: Ledger | None = None
) -> Iterator[Row]:
    """Rows that are not data, such as titles and totals, are noted in `ledger`."""
    table = FeatureTable(sheet, columns, labelled)
    numeric = {table.place(name): NumericColumn(table, columns, name) for name in columns.numeric}
    categorical = list(map(table.place, columns.categorical))
    category = _tidy_category if columns.tidies_categories else _category

    amounts = None
    if labelled and columns.label_form:
        amounts = NumericColumn(table, columns, columns.label)

    def label(cell: str, line: int) -> str | float:
        where = table.sheet.where(line)
        if amounts and not math.isnan(value := amounts.value(cell, line)):
            if abs(value) > LARGEST:
                raise InputError(f"{where}: {columns.label} is beyond the limit of {LARGEST:g}.")
            return value
        if amounts or (name := class_of(cell)) in MISSING:
            raise InputError(f"{where} has no label in {columns.label}.")
        return name

    for lines, _, cells in table.batches(ledger):
        labels = [""] * len(lines)
        if labelled:
            labels = _converted(cells[table.place(columns.label)], lines, label)
        numbers: list[Sequence[float]] = [
            _converted(cells[at], lines, column.logarithm) for at, column in numeric.items()
        ]
        for date in columns.dates:
            read = partial(date_numbers, sheet, date)
            numbers += zip(*_converted(cells[table.place(date.name)], lines, read), strict=True)
        categories = [_converted(cells[at], lines, category) for at in categorical]
        names = [
            _names([cells[table.place(name)] for name in each], lines)
            for each in (columns.key, [columns.group] if columns.group else [])
            if labelled
        ]
        yield from map(Row, lines.tolist(), labels, _by_row(numbers), _by_row(categories), *names)


def _names(columns: list[pa.Array], lines: np.ndarray) -> list[int]:
    """A digest of each row's cells, or `NO_NAME` if they are empty."""
    total = np.zeros(len(lines), np.uint64)
    for cells in columns:
        total = mixed(total) + np.array(_converted(cells, lines, _name), np.uint64)
    return total.tolist()


def _name(cell: str, line: int) -> int:
    return NO_NAME if cell in MISSING else name_id(cell)


def _converted(cells: pa.Array, lines: np.ndarray, convert: Callable[[str, int], Any]) -> list[Any]:
    """Each distinct cell is converted once, and is given the line where it first stands."""
    encoded = cells.dictionary_encode()
    indices = encoded.indices.to_numpy()
    first_lines = lines[np.unique(indices, return_index=True)[1]].tolist()
    values = list(map(convert, encoded.dictionary.to_pylist(), first_lines))
    return np.array(values, object)[indices].tolist()


def _by_row(columns: Sequence[Sequence[Any]]) -> Iterator[list[Any]]:
    return map(list, zip(*columns, strict=True) if columns else itertools.repeat(()))


def _category(cell: str, line: int) -> int:
    return code("" if cell in MISSING else folded(cell.removesuffix(".0")))


def _tidy_category(cell: str, line: int) -> int:
    visible = cell.translate(_INVISIBLE)
    tidy = " ".join(unicodedata.normalize("NFKC", visible).split())
    return _category("" if tidy.lower() in GAPS else tidy, line)
