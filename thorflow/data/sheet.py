"""A CSV, TSV, .xlsx or Parquet file as rows of text, for tables of features and of labels alike."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thorflow.data import delimited
from thorflow.data.delimited import Cells
from thorflow.data.ledger import some
from thorflow.data.sources.catalog import DAMAGE
from thorflow.data.workbook import MOST_BYTES, read_workbook
from thorflow.errors import InputError
from thorflow.storage.urls import locate

MOST_COLUMNS = 4096
_SAMPLE_LINES = 100
_BATCH_CELLS = 2**16
_BATCH_CHARACTERS = 2**22
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a"


class Batch(NamedTuple):
    lines: np.ndarray
    sizes: np.ndarray
    """How many cells each row has in the file. In `columns`, the rest are empty."""
    columns: list[pa.Array]

    def rows(self, indices: np.ndarray) -> Iterator[Cells]:
        cells = zip(*(column.take(indices).to_pylist() for column in self.columns), strict=True)
        for index, row in zip(indices.tolist(), cells, strict=True):
            yield int(self.lines[index]), list(row[: self.sizes[index]])

    def filter(self, kept: np.ndarray) -> "Batch":
        columns = [column.filter(kept) for column in self.columns]
        return Batch(self.lines[kept], self.sizes[kept], columns)

    def extents(self) -> np.ndarray:
        """How many cells each row has up to its last that is filled."""
        extents = np.zeros(len(self.lines), int)
        for place, column in enumerate(self.columns, 1):
            extents[pc.binary_length(column).to_numpy() > 0] = place
        return extents


class Sheet:
    """It leaves out blank lines and nothing else. A Parquet file's names are its row 0."""

    def __init__(
        self, url: str, opener: Callable[[], IO[bytes]] | None = None, encoding: str = "utf-8"
    ) -> None:
        self.url = url
        self._opener = opener
        self._encoding = encoding
        self.is_parquet = _is_parquet(url)
        if url.lower().endswith((".xls", ".ods", ".numbers")):
            raise InputError(f"{url} is a kind of spreadsheet that is not read. Save it as .xlsx.")
        self.separator = ","
        self.typed: set[int] = set()
        """The places of the columns that Parquet stores as numbers."""
        self.nested: list[str] = []
        """The names of those that it has no text for, such as lists. They are in no row."""
        self.doubt = ""
        """A sentence, if a choice was made that its user should hear of."""
        with self._opened() as file:
            if self.is_parquet:
                self.width = len(self._read_schema(file))
            elif _is_workbook(url):
                self.width = self._read_workbook(file)
            else:
                top = list(itertools.islice(self._lines(file), _SAMPLE_LINES))
                self.separator, self.width = delimited.find_separator(top)
        if self.width > MOST_COLUMNS:
            raise InputError(f"{url} has {self.width} columns. It may have 1 to {MOST_COLUMNS:,}.")

    def where(self, line: int) -> str:
        return place_in(self.url, line)

    def batches(self, most_rows: int = _BATCH_CELLS) -> Iterator[Batch]:
        """Each has at least `width` columns."""
        with self._opened() as file:
            read = self._parquet_batches if self.is_parquet else self._text_batches
            for lines, sizes, columns in read(file, most_rows):
                yield Batch(lines, sizes, [pc.utf8_trim(column, _PADDING) for column in columns])

    def rows(self, at_a_time: int = _BATCH_CELLS) -> Iterator[Cells]:
        for batch in self.batches(at_a_time):
            yield from batch.rows(np.arange(len(batch.lines)))

    def top(self, count: int) -> list[Cells]:
        """The first rows that hold anything."""
        return list(itertools.islice((row for row in self.rows(count) if any(row[1])), count))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self._opener() if self._opener else _open(self.url) as file:
                yield file
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"{self.url} is not a readable file.") from error
        except (*DAMAGE, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"{self.url} is damaged: {error}") from error
        except OSError as error:
            # Arrow and bz2 report damage as a bare OSError. A failing disk or network has a number.
            if type(error) is not OSError or error.errno:
                raise
            raise InputError(f"{self.url} is damaged: {error}") from error

    def _text_batches(self, file: IO[bytes], most_rows: int) -> Iterator[Batch]:
        rows: list[Cells] = []
        width = self.width
        characters = 0
        for line, cells in delimited.read_records(self._lines(file), self.separator, self.url):
            if len(cells) > width:
                if len(cells) > MOST_COLUMNS:
                    raise InputError(f"{self.where(line)} has over {MOST_COLUMNS:,} cells.")
                width = len(cells)
            is_full = len(rows) * width >= _BATCH_CELLS or characters >= _BATCH_CHARACTERS
            if is_full or len(rows) == most_rows:
                yield self._as_columns(rows)
                rows = []
                width = max(self.width, len(cells))
                characters = 0
            rows.append((line, cells))
            characters += len("".join(cells))
        if rows:
            yield self._as_columns(rows)

    def _lines(self, file: IO[bytes]) -> Iterator[str]:
        return delimited.decoded_lines(file, self.url, self._encoding, delimited.MOST_CHARACTERS)

    def _as_columns(self, rows: Sequence[Cells]) -> Batch:
        lines, cells = zip(*rows, strict=True)
        padded = itertools.zip_longest(*cells, [""] * self.width, fillvalue="")
        columns = [pa.array(column[:-1], pa.string()) for column in padded]
        return Batch(np.array(lines), np.array(list(map(len, cells))), columns)

    def _read_workbook(self, file: IO[bytes]) -> int:
        text, width, sheets = read_workbook(file.read(MOST_BYTES + 1), self.url, MOST_COLUMNS)
        self._opener = lambda: io.BytesIO(text)
        self._encoding = "utf-8"
        if len(sheets) > 1:
            self.doubt = (
                f"Of {self.url}, only the sheet {sheets[0]} is read, not {some(sheets[1:])}."
            )
        return width

    def _read_schema(self, file: IO[bytes]) -> list[str]:
        self._names: list[str] = []
        for field in open_parquet(file).schema_arrow:
            if pa.types.is_nested(field.type):
                self.nested.append(field.name)
            elif not field.name.startswith("__index_level_"):  # pandas adds its index.
                if pa.types.is_floating(field.type) or pa.types.is_decimal(field.type):
                    self.typed.add(len(self._names))
                self._names.append(field.name)
        return self._names

    def _parquet_batches(self, file: IO[bytes], most_rows: int) -> Iterator[Batch]:
        if not self.width:
            return
        yield Batch(np.array([0]), np.array([self.width]), [pa.array([n]) for n in self._names])
        size = min(most_rows, _BATCH_CELLS // self.width)
        first = 1
        for batch in open_parquet(file).iter_batches(size, columns=self._names, use_threads=False):
            lines = np.arange(first, first + len(batch))
            yield Batch(lines, np.full(len(batch), self.width), list(map(_as_text, batch.columns)))
            first += len(batch)


def place_in(url: str, line: int) -> str:
    return f"{url}, {'row' if _is_parquet(url) or _is_workbook(url) else 'line'} {line}"


def _is_parquet(url: str) -> bool:
    return url.lower().endswith(".parquet")


def _is_workbook(url: str) -> bool:
    return url.lower().endswith((".xlsx", ".xlsm"))


def _open(url: str) -> IO[bytes]:
    filesystem, path = locate(url)
    return filesystem.open(path, "rb", compression="infer")


def open_parquet(file: IO[bytes]) -> "pa.parquet.ParquetFile":
    import pyarrow.parquet  # It takes a while, and most runs have no use for it.

    return pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)


def _as_text(column: pa.Array) -> pa.Array:
    """As a CSV file would have it."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string()).fill_null("")
