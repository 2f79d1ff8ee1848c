"""A table's rows as a model needs them: numbers, and a checksum for each category."""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from thorflow.data.sources.text import TITLE_LINES, is_sum
from thorflow.errors import InputError
from thorflow.records.columns import Columns
from thorflow.tabular.cells import MISSING, Cells, Sheet
from thorflow.tabular.columns import class_of, plain


class Row(NamedTuple):
    line: int
    label: str
    numbers: list[float]
    """Signed logarithms, or NaN."""
    categories: list[int]


def code(text: str) -> int:
    return zlib.crc32(text.encode())


def record_type(columns: Columns) -> np.dtype:
    """How a row is stored."""
    numbers, categories = len(columns.numeric), len(columns.categorical)
    return np.dtype(
        [("label", "<u4"), ("numbers", "<f4", (numbers,)), ("categories", "<u4", (categories,))]
    )


def as_records(rows: Iterable[Row], columns: Columns) -> np.ndarray:
    return np.array(
        [(code(row.label), row.numbers, row.categories) for row in rows], record_type(columns)
    )


def read_rows(url: str, columns: Columns, *, labelled: bool = True) -> Iterator[Row]:
    """With a header, columns are found by name. Without one they must be in the same order."""
    sheet = Sheet(url)
    rows = sheet.rows()
    top = list(itertools.islice(rows, TITLE_LINES))
    places, start = _places(sheet, top, columns, labelled)
    numeric = [(name, places[plain(name)]) for name in columns.numeric]
    categorical = [places[plain(name)] for name in columns.categorical]
    header = top[start - 1][1] if start else None
    for line, cells in itertools.chain(top[start:], rows):
        label = class_of(cells[places[plain(columns.label)]]) if labelled else ""
        if cells == header or (is_sum(cells[0]) and not all(cells)):
            continue
        if labelled and label in MISSING:
            raise InputError(f"{url}, line {line} has no label in {columns.label}.")
        numbers = []
        for name, place in numeric:
            try:
                value = sheet.number(cells[place])
            except ValueError:
                raise InputError(
                    f"{url}, line {line}: {name} is {cells[place][:40]!r}, not a plain number. "
                    "Mend it, or name the column in data.table.categorical."
                ) from None
            numbers.append(math.copysign(math.log1p(abs(value)), value))
        yield Row(line, label, numbers, [code(_category(cells[place])) for place in categorical])


def _category(cell: str) -> str:
    return "" if cell in MISSING else plain(cell.removesuffix(".0"))


def _places(
    sheet: Sheet, top: list[Cells], columns: Columns, labelled: bool
) -> tuple[dict[str, int], int]:
    """Each column's place by its plain name, and how many of the rows come before the data."""
    needed = [*columns.numeric, *columns.categorical, *([columns.label] if labelled else [])]
    for index, (line, cells) in enumerate(top):
        places = {plain(cell): place for place, cell in enumerate(cells)}
        absent = [name for name in needed if plain(name) not in places]
        if 2 * len(absent) <= len(needed):
            if absent:
                raise InputError(f"{sheet.url}, line {line}: the header lacks {', '.join(absent)}.")
            return places, index + 1
    names = list(columns.names)
    if not labelled and sheet.width == len(names) - 1:
        names.remove(columns.label)
    if sheet.width != len(names):
        raise InputError(
            f"{sheet.url} has {sheet.width} columns and no header that names them. "
            f"It needs these: {', '.join(names[:40])}."
        )
    return {plain(name): place for place, name in enumerate(names)}, 0
