"""Tells from all of a column's cells whether it holds numbers, dates or categories, and how
its numbers are written."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thorflow.data.ledger import Ledger
from thorflow.data.numbers import GAPS, is_missing, parse
from thorflow.data.sheet import Sheet
from thorflow.data.sources.patterns import folded
from thorflow.errors import InputError
from thorflow.records.preparation import ColumnSummary
from thorflow.settings import TableSettings
from thorflow.workloads.tabular.cells import FeatureTable
from thorflow.workloads.tabular.columns import CRITEO, NUMERIC_SHARE
from thorflow.workloads.tabular.dates import read_date
from thorflow.workloads.tabular.forms import Marks, number_forms
from thorflow.workloads.tabular.schema import Columns, DateColumn

_EXAMPLES = 3
_MOSTLY_TEXT = 0.8
_PLAIN = r"^-?([1-9][0-9]{0,15}(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)$"
"""Most numbers. They are counted without Python."""
_CODE = re.compile(r"0[0-9]+")
_DIGIT = re.compile("[0-9]")
_NUMBER = "number in "
"""Its unit follows."""


class Tally:
    """Of one column: how many cells are of each kind, and the first of each with its place."""

    def __init__(self, name: str, is_free: bool) -> None:
        self._name = name
        self._is_free = is_free
        self.counts = Counter[str]()
        self.first: dict[str, tuple[str, str]] = {}
        self.examples: dict[str, None] = {}

    def add(self, cells: pa.Array, lines: np.ndarray, sheet: Sheet) -> None:
        if len(self.examples) < _EXAMPLES:
            some = cells.unique()[: 3 * _EXAMPLES].to_pylist()
            self.examples |= dict.fromkeys(cell[:40] for cell in some if not is_missing(cell))
        gaps = pc.is_in(pc.utf8_lower(cells), pa.array(sorted(GAPS)))
        self.counts["gap"] += gaps.true_count
        if not self._is_free:
            return
        plain = pc.match_substring_regex(cells, _PLAIN)
        if plain.true_count:
            at = pc.index(plain, True).as_py()
            self._note(_NUMBER, plain.true_count, cells[at].as_py(), sheet, lines[at])
        rest = np.flatnonzero(pc.invert(pc.or_(gaps, plain)).to_numpy(zero_copy_only=False))
        encoded = cells.take(rest).dictionary_encode()
        _, firsts, counts = np.unique(encoded.indices, return_index=True, return_counts=True)
        for cell, at, count in zip(encoded.dictionary.to_pylist(), firsts, counts, strict=True):
            for kind in _kinds(cell):
                self._note(kind, int(count), cell, sheet, lines[rest[at]])

    @property
    def filled(self) -> int:
        kinds = (n for kind, n in self.counts.items() if kind.startswith(_NUMBER))
        return sum(kinds) + self.counts["zero"] + self.counts["date"] + self.counts["text"]

    def unit(self) -> str | None:
        """None unless it is numeric. A bare zero suits any unit."""
        units = [kind for kind in self.counts if kind.startswith(_NUMBER)]
        commonest = max(units, key=self.counts.__getitem__, default=_NUMBER)
        is_numeric = self._is_mostly(self.counts[commonest] + self.counts["zero"])
        return commonest.removeprefix(_NUMBER) if is_numeric else None

    def date_column(self, order: str | None, ledger: Ledger) -> DateColumn | None:
        if not self._is_mostly(self.counts["date"]):
            return None
        shown = [kind for kind in ("day_first", "month_first") if kind in self.first]
        if len(shown) == 2:
            raise InputError(
                f"{self._quote('day_first')}, with the day first. {self._quote('month_first')}, "
                "with the month first. Write the whole column one way, such as 2024-12-31."
            )
        order = shown[0] if shown else order
        if not order and "either" in self.first:
            if "." not in self.first["either"][0][:3]:
                raise InputError(
                    f"{self._quote('either')}, and no date shows whether the day or the month "
                    "comes first. Set data.table.date_order to day_first or month_first."
                )
            order = "day_first"
            ledger.decide(f"With points between its parts, {self._name} has the day first.")
        return DateColumn(name=self._name, day_first=order == "day_first" if order else None)

    def explain_categories(self, url: str, ledger: Ledger) -> None:
        """Of a column that may not be meant as such."""
        if not self.filled:
            ledger.warn(f"{url}: {self._name} has no value, and is read as categories.")
        elif self.unit() is not None:
            ledger.decide(f"{self._quote('code')}. With leading zeros, these are categories.")
        elif self.counts["text"] < _MOSTLY_TEXT * self.filled:
            kinds = (k for k in self.first if k.startswith(_NUMBER) or k in ("date", "text"))
            examples = " and ".join(repr(self.first[kind][0]) for kind in list(kinds)[:_EXAMPLES])
            ledger.warn(
                f"{url}: {self._name} is read as categories, as it mixes values such as "
                f"{examples}. Write its values alike, or name it in data.table.categorical."
            )

    def _is_mostly(self, count: int) -> bool:
        return count > 0 and count >= NUMERIC_SHARE * self.filled

    def _note(self, kind: str, count: int, cell: str, sheet: Sheet, line: int) -> None:
        self.counts[kind] += count
        if kind not in self.first:
            self.first[kind] = cell[:40], sheet.where(line)

    def _quote(self, kind: str) -> str:
        cell, where = self.first[kind]
        return f"{where}: {self._name} is {cell!r}"


def _kinds(cell: str) -> tuple[str, ...]:
    if is_missing(cell):
        return ("no number",)
    if number := parse(cell):
        kind = _NUMBER + number.unit if number.value or number.unit else "zero"
        return (kind, "code") if _CODE.fullmatch(cell) else (kind,)
    if not (_DIGIT.search(cell) and (reading := read_date(cell))):
        return ("text",)
    if reading.day_first == reading.month_first:
        return ("date",)
    return "date", "either" if all(reading) else "day_first" if reading.day_first else "month_first"


def with_kinds(
    columns: Columns,
    sheets: Iterable[Sheet],
    settings: TableSettings,
    ledger: Ledger,
    check: Callable[[], None] = lambda: None,
) -> Columns:
    """From the kinds that the first rows suggest. It reads the files through once, and `check`
    can end that by raising."""
    is_criteo = columns.names == CRITEO  # Its hexadecimal names can look like numbers.
    forced = set(map(folded, settings.categorical))
    features = [name for name in columns.names if name in columns.features]
    free = [name for name in features if folded(name) not in forced and not is_criteo]
    tallies = {name: Tally(name, name in free) for name in (*features, columns.label)}
    numeric = columns.numeric if is_criteo else free
    label_unit = {columns.label: columns.label_form.unit} if columns.label_form else {}
    marks = {name: Marks() for name in (*numeric, *label_unit)}
    url = ""
    for sheet in sheets:
        table = FeatureTable(sheet, columns)
        url = url or sheet.url
        for batch in table.batches():
            check()
            for name, tally in tallies.items():
                tally.add(batch.columns[table.place(name)], batch.lines, sheet)
            for name, found in marks.items():
                found.add(batch.columns[table.place(name)], batch.lines, sheet)
    units = dict.fromkeys(columns.numeric if is_criteo else (), "")
    dates = {}
    for name in free:
        tally = tallies[name]
        if (unit := tally.unit()) is not None and "code" not in tally.first:
            units[name] = unit
        elif date := tally.date_column(settings.date_order, ledger):
            dates[name] = date
        else:
            tally.explain_categories(url, ledger)
    forms = number_forms(marks, units | label_unit, settings.decimal_mark, ledger)
    kinds = {
        "numeric": tuple(units),
        "forms": tuple(forms[name] for name in units),
        "label_form": forms.get(columns.label),
        "dates": tuple(dates.values()),
        "categorical": tuple(name for name in features if name not in {*units, *dates}),
    }
    columns = columns.model_copy(update=kinds)
    ledger.columns = [_summary(columns, name, tallies.get(name)) for name in columns.names]
    return columns


def _summary(columns: Columns, name: str, tally: Tally | None) -> ColumnSummary:
    kinds = {
        "Label": [columns.label],
        "Number": columns.numeric,
        "Category": columns.categorical,
        "Date": columns.features,
        "Key": columns.key,
        "Group": [columns.group],
    }
    kind = next((kind for kind, names in kinds.items() if name in names), "Not used")
    counts = tally.counts if tally else Counter()
    return ColumnSummary(
        name=name,
        kind=kind,
        examples=tuple(tally.examples)[:_EXAMPLES] if tally else (),
        missing=counts["gap"] + counts["no number"] * (kind != "Category"),
    )
