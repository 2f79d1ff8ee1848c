"""Recognises a table's header and its label, from its first rows."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from thorflow.data.delimited import Cells
from thorflow.data.ledger import Ledger, some
from thorflow.data.numbers import GAPS, is_missing, parse
from thorflow.data.sheet import MOST_COLUMNS, Sheet
from thorflow.data.sources.patterns import folded
from thorflow.data.sources.text import TITLE_LINES, is_comment, is_sum, whole_number
from thorflow.data.targets.target import OtherTargetError
from thorflow.errors import InputError
from thorflow.settings import TableSettings
from thorflow.workloads.tabular.dates import read_date
from thorflow.workloads.tabular.schema import Columns, NumberForm

SAMPLE_ROWS = 2000
SHAPE_ROWS = 100
_MOST_GRADES = 12
_MOST_NUMBERED_CLASSES = 50
_SURE_LABELS = ("label", "target")
_LABELS = (*_SURE_LABELS, "class", "y", "click", "clicked", "outcome")
CRITEO = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))
# A column with fewer numbers is categorical. With more, the other cells are mistakes.
NUMERIC_SHARE = 0.9


class Shape(NamedTuple):
    extent: int
    """How many columns there are without empty ones at the end, as a last separator makes."""

    @classmethod
    def of(cls, sheet: Sheet, top: list[Cells]) -> "Shape":
        if not top:
            raise InputError(f"{sheet.url} has 0 columns. It may have 1 to {MOST_COLUMNS:,}.")
        rows = [cells for _, cells in top[:SHAPE_ROWS] if len(cells) >= sheet.width]
        # The first may be the header. A later one that is too long is a mistake.
        rows = rows[:1] + [cells for cells in rows if len(cells) == sheet.width]
        filled = (n for cells in rows for n, cell in enumerate(cells[: sheet.width], 1) if cell)
        return cls(max(filled, default=sheet.width))

    def is_title(self, row: Cells) -> bool:
        """Of a row that has no data above it."""
        first, *others = row[1]
        is_alone = self.extent > 2 and not any(others) and not parse(first)
        return is_alone or len(row[1]) < self.extent


def class_of(cell: str) -> str:
    """The census ends its test labels with a full stop, and pandas writes 1 as 1.0."""
    number = whole_number(cell)
    return folded(cell.removesuffix(".").strip()) if number is None else str(number)


def recognise_columns(
    sheet: Sheet,
    settings: TableSettings,
    ledger: Ledger,
    group_by: str | None = None,
    target: str | None = None,
) -> Columns:
    """The columns' kinds only serve to tell data from comments, until all the rows are read."""
    url = sheet.url
    if sheet.nested:
        ledger.warn(f"{url} has lists or records in {some(sheet.nested, 40)}. They are not used.")
    header, rows = _header_and_rows(sheet)
    names = _names(sheet, header, rows, settings)
    by_name = dict(zip(names, zip(*rows, strict=True), strict=False))
    # pandas leaves its index without a name.
    ignored = {name for name in names if name.startswith("unnamed ")}
    key = _named(settings.key, names, "table.key", url)
    group = _named([group_by] if group_by else [], names, "group_by", url)
    ignored |= _named(settings.ignore, names, "table.ignore", url) | key | group
    forced = _named(settings.categorical, names, "table.categorical", url)
    label = _label(url, {n: cells for n, cells in by_name.items() if n not in ignored}, settings)
    features = [name for name in names if name != label and name not in ignored]
    if not features:
        raise InputError(f"{url} has no column to learn from, besides its label.")
    free = [name for name in features if name not in forced]
    if names == CRITEO:  # Its hexadecimal names can look like numbers, and a count can be rare.
        units = {name: "" for name in free if name.startswith("I")}
    else:
        units = {name: unit for name in free if (unit := _unit(by_name[name])) is not None}
    return Columns(
        names=names,
        label=label,
        numeric=tuple(units),
        categorical=tuple(name for name in features if name not in units),
        forms=tuple(NumberForm(unit=unit) for unit in units.values()),
        label_form=_label_form(url, label, by_name[label], target),
        tidies_categories=True,
        key=tuple(sorted(key, key=folded)),
        group=next(iter(group), None),
    )


def absent_from(test: Sheet, train: Sheet) -> list[str]:
    """The columns of `train` that `test` lacks. A competition's lacks just the label."""
    ours, theirs = (_header_and_rows(sheet)[0] or [] for sheet in (train, test))
    present = set(map(folded, theirs))
    return [name for name in ours if theirs and name and folded(name) not in present]


def _header_and_rows(sheet: Sheet) -> tuple[list[str] | None, list[list[str]]]:
    """The rows are those that are surely data, and have the sheet's width."""
    top = sheet.top(SAMPLE_ROWS)
    shape = Shape.of(sheet, top)
    rows = []
    for line, cells in itertools.dropwhile(shape.is_title, top):
        overflows = len(cells) > sheet.width and any(cells[shape.extent :])
        if len(cells) >= shape.extent and not overflows:
            rows.append((cells + [""] * sheet.width)[: sheet.width])
        elif not (is_comment(cells[0]) or is_sum(cells[0])):
            raise InputError(
                f"{sheet.where(line)} has {len(cells)} cells, and most lines {sheet.width}. "
                "Quote any cell that holds a separator."
            )
    if len(rows) < 3:
        raise InputError(f"{sheet.url} has too few rows to learn from.")
    place = 0 if sheet.is_parquet else _header_place(rows, shape)
    if place is None:
        return None, _surely_data(rows, None)
    return rows[place], _surely_data(rows[place + 1 :], rows[place])


def _surely_data(rows: list[list[str]], header: list[str] | None) -> list[list[str]]:
    """Without repeated headers, and without what may be comments or totals."""
    others = [row for row in rows if not (header and _is_same(row, header))]
    first_cells = Counter(row[0] for row in others)

    def is_doubtful(row: list[str]) -> bool:
        if is_comment(row[0]):
            return first_cells[row[0]] == 1
        return is_sum(row[0]) and (row is others[-1] or not all(row))

    return list(itertools.filterfalse(is_doubtful, others)) or others or rows


def _is_same(row: list[str], header: list[str]) -> bool:
    return all(folded(cell) == folded(name) for cell, name in zip(row, header, strict=True))


def _header_place(rows: list[list[str]], shape: Shape) -> int | None:
    """It is the first row, or lies below comments and rows that are at least half empty."""
    found = None
    for place, row in enumerate(rows[: min(TITLE_LINES, len(rows) - 2)]):
        if _is_header(row, _surely_data(rows[place + 1 :], row)):
            found = place
        if 2 * sum(map(bool, row)) > shape.extent and not is_comment(row[0]):
            break
    return found


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    """A header has text above numbers, or above a column of two classes a third word."""
    # A name may have a number in it, as in 30 days.
    if any(cell and (number := parse(cell)) and not number.unit for cell in row):
        return False
    for first, cells in zip(row, zip(*below, strict=True), strict=True):
        classes = set(map(class_of, cells))
        is_third = len(classes) == 2 and class_of(first) not in classes
        is_above_dates = not read_date(first) and all(map(read_date, cells[:TITLE_LINES]))
        if first and (
            is_third or is_above_dates or (not parse(first) and _unit(cells) is not None)
        ):
            return True
    return False


def _names(
    sheet: Sheet, header: list[str] | None, rows: list[list[str]], settings: TableSettings
) -> tuple[str, ...]:
    if header and not (settings.columns and is_comment(header[0])):
        last = max(place for place, cell in enumerate(header, 1) if cell)
        names = tuple(cell or f"unnamed {place}" for place, cell in enumerate(header[:last], 1))
    else:
        width = sheet.width
        if not any(row[-1] for row in rows):  # A separator ends each line, or the column is sparse.
            width = max(int(batch.extents().max()) for batch in sheet.batches())
            width = min(width, sheet.width)
        if settings.columns:
            names = settings.columns
        elif sheet.separator == "\t" and width <= len(CRITEO) <= sheet.width:
            names = CRITEO
        else:
            names = tuple(f"column {place}" for place in range(1, width + 1))
        if not width <= len(names) <= sheet.width:
            raise InputError(
                f"data.table.columns has {len(names)} names, and {sheet.url} {width} columns."
            )
    spellings = Counter(map(folded, names))
    if twice := next((name for name in names if spellings[folded(name)] > 1), None):
        raise InputError(f"{sheet.url} has two columns called {twice}.")
    return names


def _label(url: str, columns: dict[str, tuple[str, ...]], settings: TableSettings) -> str:
    names = list(columns)
    if settings.label:
        return _named([settings.label], names, "table.label", url).pop()
    used = [name for name in names if any(columns[name])]
    usual = [name for name in names if folded(name) in _LABELS]
    binary = [name for name in used if len(set(map(class_of, columns[name])) - GAPS) == 2]
    sure = [name for name in usual if folded(name) in _SURE_LABELS]
    last = [name for name in used[-1:] if name in usual and name in binary]
    candidates = sure or last or [*usual, *(n for n in binary if n in (used[0], used[-1]))]
    if len(set(candidates)) == 1 and (sure or candidates[0] in binary):
        return candidates[0]
    raise InputError(
        f"Can't tell which column of {url} is the label. Set data.table.label to one of: "
        f"{some([*binary, *(name for name in names if name not in binary)], 40)}."
    )


def _label_form(url: str, name: str, cells: Sequence[str], target: str | None) -> NumberForm | None:
    """None for classes. `target` is what `data.target` says."""
    unit = _unit(cells)
    values = {class_of(cell) for cell in cells if not is_missing(cell)}
    if target == "number":
        if unit is None:
            raise InputError(
                f"data.target is number, but {name} in {url} has {some(sorted(values))}."
            )
        return NumberForm(unit=unit)
    if target or unit is None or len(values) <= 2:
        return None
    found = f"The first rows of {url} have {len(values):,} different numbers in {name}"
    has_fractions = not all(value.removeprefix("-").isdecimal() for value in values)
    if len(values) > (_MOST_GRADES if has_fractions else _MOST_NUMBERED_CLASSES):
        raise OtherTargetError(f"{found}. So the target is a number.", "number")
    raise InputError(f"{found}, which could be classes. Set data.target to class or to number.")


def _named(wanted: Sequence[str], names: Sequence[str], setting: str, url: str) -> set[str]:
    known = {folded(name): name for name in names}
    for name in wanted:
        if folded(name) not in known:
            raise InputError(f"data.{setting} names {name}, but {url} has {some(names, 40)}.")
    return {known[folded(name)] for name in wanted}


def _unit(cells: Sequence[str]) -> str | None:
    """A numeric column's unit, which may be empty. None for a categorical column."""
    numbers = [parse(cell) for cell in cells if not is_missing(cell)]
    # A bare zero suits any unit.
    units = Counter(number.unit for number in numbers if number and (number.value or number.unit))
    unit = max(units, key=units.__getitem__, default="")
    fitting = sum(1 for n in numbers if n and (n.unit == unit or not (n.value or n.unit)))
    return unit if numbers and fitting >= NUMERIC_SHARE * len(numbers) else None
