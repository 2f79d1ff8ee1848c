"""Finds a model's columns in a file, and tells its data from titles, comments and totals."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thorflow.data.delimited import Cells
from thorflow.data.ledger import Ledger
from thorflow.data.numbers import MISSING, parse
from thorflow.data.sheet import Batch, Sheet
from thorflow.data.sources.patterns import folded
from thorflow.data.sources.text import TITLE_LINES, is_comment, is_sum
from thorflow.errors import InputError
from thorflow.workloads.tabular.columns import SHAPE_ROWS, Shape, class_of
from thorflow.workloads.tabular.schema import Columns


class FeatureTable:
    """With a header, columns are found by name. Without one they must be in the same order."""

    def __init__(self, sheet: Sheet, columns: Columns, labelled: bool = True) -> None:
        self.sheet = sheet
        self._columns = columns
        self._labelled = labelled
        top = self.sheet.top(SHAPE_ROWS)
        self._shape = Shape.of(self.sheet, top)
        top = list(itertools.dropwhile(self._shape.is_title, top))
        self._first_line = top[0][0] if top else np.inf
        self._header: list[str] = []
        if header := self._find_header(top[:TITLE_LINES]):
            self._first_line, cells = header
            self._header = names = list(map(folded, cells))
            self._most_cells = self.sheet.width
        else:
            names = list(map(folded, self._names_in_order(top)))
            self._most_cells = len(names)
        self._places = {name: place for place, name in enumerate(names)}
        self._numeric = list(map(self.place, columns.numeric))
        self._categorical = list(map(self.place, columns.categorical))

    def place(self, name: str) -> int:
        return self._places[folded(name)]

    def batches(self, ledger: Ledger | None = None) -> Iterator[Batch]:
        """Of the rows that are data."""
        classes: set[str] = set()
        for batch in self.sheet.batches():
            extents = batch.extents()
            # An unquoted separator pushes a row's cells beyond where the others end.
            most = np.where(batch.sizes > self.sheet.width, self._shape.extent, self._most_cells)
            ragged = (batch.sizes < self._shape.extent) | (extents > most)
            doubtful = ragged | (extents == 0) | (batch.lines <= self._first_line)
            doubtful |= self._starts_oddly(batch.columns[0])
            if self._labelled and len(classes) < 2:
                labels = batch.columns[self.place(self._columns.label)].filter(~doubtful)
                classes |= set(map(class_of, labels.unique().to_pylist())) - {*MISSING}
            kept = np.ones(len(batch.lines), bool)
            indices = np.flatnonzero(doubtful)
            for index, (line, cells) in zip(indices, batch.rows(indices), strict=True):
                if self._header and line == self._first_line:
                    kept[index] = False
                elif reason := self._why_not_data(line, cells, ragged[index], classes):
                    kept[index] = False
                    if ledger:
                        ledger.leave_row(self.sheet.url, line, reason)
            yield batch if kept.all() else batch.filter(kept)

    def _starts_oddly(self, first_cells: pa.Array) -> np.ndarray:
        odd = [
            cell
            for cell in first_cells.unique().to_pylist()
            if is_comment(cell) or is_sum(cell) or [folded(cell)] == self._header[:1]
        ]
        return pc.is_in(first_cells, pa.array(odd, pa.string())).to_numpy(zero_copy_only=False)

    def _why_not_data(self, line: int, cells: list[str], ragged: bool, classes: set[str]) -> str:
        if not any(cells):
            return "empty"
        if line < self._first_line:
            return "comment" if is_comment(cells[0]) else "title"
        extent = self._shape.extent
        if self._header and list(map(folded, cells[:extent])) == self._header[:extent]:
            return "repeated header"
        padded = cells + [""] * self.sheet.width
        # A brand may be called Total, and a plan # 1. Only a row that can't be data goes.
        if is_comment(cells[0]):
            is_alone = extent > 2 and not any(cells[1:])
            if ragged or is_alone or not self._could_be_data(padded, classes):
                return "comment"
        elif is_sum(cells[0]):
            others = [padded[place] for place in self._categorical if place]
            names_nothing = bool(others) and not any(others) and not self._labelled
            if ragged or names_nothing or not self._could_be_data(padded, classes):
                return "totals"
        if ragged:
            raise InputError(
                f"{self.sheet.where(line)} has {len(cells)} cells, and the table "
                f"{min(self.sheet.width, self._most_cells)} columns. "
                "Quote any cell that holds a separator."
            )
        return ""

    def _could_be_data(self, cells: list[str], classes: set[str]) -> bool:
        if 0 in self._numeric or (
            is_comment(cells[0]) and not all(parse(cells[place]) for place in self._numeric)
        ):
            return False
        if not self._labelled:
            return True
        if self._columns.label_form:  # A row of totals has a label too, but names nothing.
            return any(cells[place] for place in self._categorical if place)
        label = class_of(cells[self.place(self._columns.label)])
        return label in classes or (len(classes) < 2 and label not in MISSING)

    def _find_header(self, top: list[Cells]) -> Cells | None:
        columns = self._columns
        needed = [*columns.features, *[columns.label] * self._labelled]
        naming = [*columns.key, *filter(None, [columns.group])] if self._labelled else []
        for line, cells in top:
            names = list(map(folded, cells))
            absent = [name for name in needed if folded(name) not in names]
            if 2 * len(absent) <= len(needed) or self.sheet.is_parquet:
                where = self.sheet.url if self.sheet.is_parquet else self.sheet.where(line)
                if absent := absent + [name for name in naming if folded(name) not in names]:
                    raise InputError(f"{where}: the header lacks {', '.join(absent)}.")
                if twice := [name for name in needed if names.count(folded(name)) > 1]:
                    raise InputError(f"{where}: the header has two columns called {twice[0]}.")
                return line, cells
        return None

    def _names_in_order(self, top: list[Cells]) -> list[str]:
        names = list(self._columns.names)
        label = self._columns.label
        width = self.sheet.width
        extent = self._shape.extent
        if not self._labelled and width == len(names) - 1:
            names.remove(label)
        fits = extent <= len(names) <= width
        if fits and not self._labelled and extent < len(names) and label in names[:-1]:
            # The last column is empty, or else a separator ends lines without a label.
            place = names.index(label)
            labels = {class_of(cells[place]) for _, cells in top if len(cells) > place}
            fits = len(labels - {*MISSING}) <= 2
        if not fits:
            raise InputError(
                f"{self.sheet.url} has {extent} columns and no header that names them. "
                f"It needs these: {', '.join(names[:40])}."
            )
        return names
