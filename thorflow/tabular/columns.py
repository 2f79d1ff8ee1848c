"""Recognises a table's header, its label and the kind of each column, from its first rows."""

import itertools
import math
import unicodedata
from collections.abc import Sequence

from thorflow.data.sources.text import whole_number
from thorflow.errors import InputError
from thorflow.records.columns import Columns
from thorflow.settings import TableSettings
from thorflow.tabular.cells import MISSING, Sheet

SAMPLE_ROWS = 2000
_LABELS = ("label", "target", "class", "y", "click", "clicked", "outcome")
_CRITEO = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))
# A column with fewer numbers is categorical. With more, the other cells are mistakes.
_NUMERIC_SHARE = 0.9


def plain(text: str) -> str:
    """One spelling for a name or a category."""
    return unicodedata.normalize("NFC", text).casefold()


def class_of(cell: str) -> str:
    """The census ends its test labels with a full stop, and pandas writes 1 as 1.0."""
    number = whole_number(cell)
    return plain(cell.removesuffix(".").strip()) if number is None else str(number)


def recognise_columns(url: str, settings: TableSettings) -> Columns:
    sheet = Sheet(url)
    rows = [cells for _, cells in itertools.islice(sheet.rows(), SAMPLE_ROWS)]
    if len(rows) < 3:
        raise InputError(f"{url} has too few rows to learn from.")
    names = _names(sheet, rows, settings)
    if _has_header(sheet, rows):
        rows = [cells for cells in rows if cells != rows[0]]
    by_name = dict(zip(names, zip(*rows, strict=True), strict=True))
    # pandas leaves its index without a name.
    ignored = _named(settings.ignore, names, "ignore", url) | {
        n for n in names if n.startswith("unnamed ")
    }
    forced = _named(settings.categorical, names, "categorical", url)
    label = _label(url, {n: cells for n, cells in by_name.items() if n not in ignored}, settings)
    features = [name for name in names if name != label and name not in ignored]
    if not features:
        raise InputError(f"{url} has no column to learn from, besides its label.")
    numeric = [n for n in features if n not in forced and _is_numeric(sheet, by_name[n])]
    if names == _CRITEO:  # Its hexadecimal names can look like numbers, and a count can be rare.
        numeric = [name for name in features if name.startswith("I") and name not in forced]
    categorical = [name for name in features if name not in numeric]
    return Columns(names=names, label=label, numeric=tuple(numeric), categorical=tuple(categorical))


def _names(sheet: Sheet, rows: list[list[str]], settings: TableSettings) -> tuple[str, ...]:
    if _has_header(sheet, rows):
        names = tuple(cell or f"unnamed {place}" for place, cell in enumerate(rows[0], 1))
    elif settings.columns:
        names = settings.columns
    elif (sheet.separator, sheet.width) == ("\t", len(_CRITEO)):
        names = _CRITEO
    else:
        names = tuple(f"column {place}" for place in range(1, sheet.width + 1))
    if len(names) != sheet.width:
        raise InputError(
            f"data.table.columns has {len(names)} names, and {sheet.url} {sheet.width} columns."
        )
    spellings = list(map(plain, names))
    if twice := next((name for name in names if spellings.count(plain(name)) > 1), None):
        raise InputError(f"{sheet.url} has two columns called {twice}.")
    return names


def _has_header(sheet: Sheet, rows: list[list[str]]) -> bool:
    """A header has text above numbers, or above a column of two classes a third word."""
    others = zip(*(cells for cells in rows[1:] if cells != rows[0]), strict=True)
    for first, cells in zip(rows[0], others, strict=False):
        classes = set(map(class_of, cells))
        stands_out = _is_numeric(sheet, cells) or (
            len(classes) == 2 and class_of(first) not in classes
        )
        if stands_out and _as_number(sheet, first) is None:
            return all(_as_number(sheet, cell) is None or not cell for cell in rows[0])
    return False


def _label(url: str, columns: dict[str, tuple[str, ...]], settings: TableSettings) -> str:
    names = list(columns)
    if settings.label:
        return _named([settings.label], names, "label", url).pop()
    if usual := [name for word in _LABELS for name in names if plain(name) == word]:
        return usual[0]
    used = [name for name in names if any(columns[name])]
    ends = [
        n for n in {*used[:1], *used[-1:]} if len(set(map(class_of, columns[n])) - {*MISSING}) == 2
    ]
    if len(ends) != 1:
        raise InputError(
            f"Can't tell which column of {url} is the label. Set data.table.label to one with "
            f"two classes: {', '.join(names[:40])}."
        )
    return ends[0]


def _named(wanted: Sequence[str], names: Sequence[str], setting: str, url: str) -> set[str]:
    known = {plain(name): name for name in names}
    for name in wanted:
        if plain(name) not in known:
            raise InputError(
                f"data.table.{setting} names {name}, but {url} has {', '.join(names[:40])}."
            )
    return {known[plain(name)] for name in wanted}


def _is_numeric(sheet: Sheet, cells: Sequence[str]) -> bool:
    # Between tabs 1,250 could be two numbers. It is refused later, and must not make a category.
    values = (
        _as_number(sheet, cell.replace(",", "") if sheet.separator == "\t" else cell)
        for cell in cells
    )
    present = [value is not None for value in values if value is None or not math.isnan(value)]
    return bool(present) and sum(present) >= _NUMERIC_SHARE * len(present)


def _as_number(sheet: Sheet, cell: str) -> float | None:
    try:
        return sheet.number(cell)
    except ValueError:
        return None
