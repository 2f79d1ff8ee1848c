"""A CSV or TSV file as rows of cells, and a cell as a number."""

import csv
import io
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator

from thorflow.data.sources.catalog import DAMAGE
from thorflow.errors import InputError
from thorflow.storage.urls import locate

MOST_COLUMNS = 4096
MOST_LINE_CHARACTERS = 2**20
MISSING = ("", "?")
_NO_NUMBER = {*MISSING, "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_SAMPLE_LINES = 100
_DECIMAL_COMMA = re.compile(r"-?[0-9. \xa0\u202f]+,([0-9]{1,2}|[0-9]{4,})")
_GROUPED = {
    mark: re.compile(rf"-?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+([^{mark}0-9][0-9]*)?")
    for mark in (",", ".", " \xa0\u202f'’")
}

Cells = tuple[int, list[str]]


class Sheet:
    """Its rows leave out empty lines, comments and a title, and have their line numbers."""

    def __init__(self, url: str) -> None:
        self.url = url
        top = list(itertools.islice(self._lines(), _SAMPLE_LINES))
        self.separator = max("\t;|,", key=lambda mark: _shape(self._split(top, mark, False)))
        self.width = _shape(self._split(top, self.separator, False))[1]
        if not 0 < self.width <= MOST_COLUMNS:
            raise InputError(f"{url} has {self.width} columns. It may have 1 to {MOST_COLUMNS:,}.")
        cells = (cell for _, row in self._split(top, self.separator, False) for cell in row)
        self._has_decimal_commas = any(map(_DECIMAL_COMMA.fullmatch, cells))

    def rows(self) -> Iterator[Cells]:
        rows = self._split(self._lines(), self.separator, True)
        for line, cells in itertools.dropwhile(self._is_title, rows):
            if len(cells) < self.width or any(cells[self.width :]):
                raise InputError(
                    f"{self.url}, line {line} has {len(cells)} cells, and most lines {self.width}."
                )
            yield line, cells[: self.width]

    def number(self, cell: str) -> float:
        """NaN if it is missing. Raises ValueError if it is text, or could be two numbers."""
        if cell.isdecimal() and len(cell) < 100:  # the common case, quickly
            return float(cell)
        if cell.lower() in _NO_NUMBER:
            return math.nan
        grouping = next((marks for marks, form in _GROUPED.items() if form.fullmatch(cell)), "")
        if grouping == "." and not (self._has_decimal_commas or "," in cell):
            grouping = ""
        elif grouping == "," and "." not in cell and cell.count(",") == 1:
            if self._has_decimal_commas or self.separator == ";":
                grouping = ""
            elif self.separator != ",":
                raise ValueError(cell)
        cell = cell.translate(dict.fromkeys(map(ord, grouping))).replace(",", ".")
        if not math.isfinite(value := float(cell)):
            raise ValueError(cell)
        return value

    def _is_title(self, row: Cells) -> bool:
        cells = row[1]
        return len(cells) < self.width or (self.width > 2 and not any(cells[1:]))

    def _lines(self) -> Generator[str, None, None]:
        filesystem, path = locate(self.url)
        try:
            with filesystem.open(path, "rb", compression="infer") as file:
                encoding = json.detect_encoding(file.read(4))
                file.seek(0)
                text = io.TextIOWrapper(file, encoding)
                while line := text.readline(MOST_LINE_CHARACTERS):
                    if len(line) == MOST_LINE_CHARACTERS:
                        raise InputError(f"{self.url} has a line beyond the limit of 1 MiB.")
                    yield line
        except UnicodeError as error:
            raise InputError(
                f"{self.url} is not UTF-8 or UTF-16 text. Save it as UTF-8."
            ) from error
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"{self.url} is not a readable file.") from error
        except DAMAGE as error:
            raise InputError(f"{self.url} is damaged: {error}") from error

    def _split(self, lines: Iterable[str], separator: str, strict: bool) -> Iterator[Cells]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                cells = [cell.strip().strip("\0\x1a") for cell in cells]
                if any(cells) and not cells[0].startswith("# "):
                    yield reader.line_num, cells
        except csv.Error as error:
            if strict:
                where = f"{self.url}, line {reader.line_num}"
                raise InputError(f"{where}: {error}. Is a quote left open?") from error


def _shape(rows: Iterable[Cells]) -> tuple[int, int]:
    """How many rows have the commonest width, if that splits them at all, and that width."""
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    return widths[width] * (width > 1), width
