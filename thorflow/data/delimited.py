"""CSV and TSV text. Arrow splits it into cells, but it knows no line numbers and takes a quote
that is left open for one long cell, so the lines are first gathered into records here."""

import functools
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.csv

from thorflow.errors import InputError

MOST_CHARACTERS = 2**20
_OPEN_QUOTE = 'a quote is left open. Close it, or write it as "" inside quotes.'
_UP_TO_CLOSING_QUOTE = r'(?:[^"]++|"")*+"'


class Record(NamedTuple):
    """A line, or several where a quoted cell holds line ends."""

    line: int
    text: str
    size: int
    """Its number of cells."""


def read_lines(file: IO[bytes], url: str) -> Iterator[str]:
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding)
    try:
        while line := text.readline(MOST_CHARACTERS):
            if len(line) == MOST_CHARACTERS:
                raise InputError(f"{url} has a line beyond the limit of 1 MiB.")
            # Files that were joined have a byte-order mark at each joint.
            yield line.lstrip("\ufeff").removesuffix("\n")
    except UnicodeError as error:
        raise InputError(f"{url} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error


def find_separator(top: Sequence[str]) -> tuple[str, int]:
    """The one that splits most of these lines alike, and into how many cells."""
    uncommented = [line for line in top if line.strip() and not line.startswith("# ")]
    shapes = {mark: _shape(uncommented or top, mark) for mark in "\t;|,"}
    separator = max(shapes, key=shapes.__getitem__)
    return separator, shapes[separator][1]


def read_records(lines: Iterable[str], separator: str, url: str) -> Iterator[Record]:
    """Blank lines give none."""
    opening, quoted = _quote_patterns(separator)
    numbered = enumerate(lines, 1)
    for line, text in numbered:
        unquoted = text
        if '"' in text:
            while opening.search(unquoted := quoted.sub("x", text)):
                text += _rest_of_cell(numbered, separator, len(text), f"{url}, line {line}")
            if _swallows_rows(text, separator, unquoted.count(separator)):
                raise InputError(f"{url}, line {line}: {_OPEN_QUOTE}")
            if ' "' in text:  # Arrow sees a quote only as a cell's first character.
                text = quoted.sub(r"\1", text)
        if text.strip():
            yield Record(line, text, unquoted.count(separator) + 1)


def split(records: Sequence[Record], separator: str, width: int) -> list[pa.Array]:
    """As `width` columns of text. Shorter records are filled with empty cells."""
    data = "".join(f"{text}{separator * (width - size)}\n" for _, text, size in records).encode()
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return [column.combine_chunks() for column in table.columns]


@functools.cache
def _quote_patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """An opening quote, and a whole quoted cell."""
    start = rf"(?<![^{re.escape(separator)}]) *+"
    return re.compile(f'{start}"'), re.compile(f'{start}("{_UP_TO_CLOSING_QUOTE})')


def _rest_of_cell(lines: Iterator[tuple[int, str]], separator: str, length: int, where: str) -> str:
    """The lines up to the one that closes a quote."""
    taken = [""]
    for _, text in lines:
        taken.append(text)
        length += len(text) + 1
        if length > MOST_CHARACTERS:
            break
        if closing := re.match(_UP_TO_CLOSING_QUOTE, text):
            # A quote with text after it opens another row's cell.
            if text[closing.end() :].lstrip(" ")[:1] not in ("", separator):
                break
            return "\n".join(taken)
    raise InputError(f"{where}: {_OPEN_QUOTE}")


def _swallows_rows(text: str, separator: str, separators: int) -> bool:
    """Two stray quotes make one valid cell of all between them. Each line is then a whole row."""
    lines = text.split("\n")
    # Prose can match by chance in a separator or two.
    is_telling = (len(lines) - 1) * separators > 2
    return is_telling and all(line.count(separator) == separators for line in lines if line)


def _shape(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """How many records have the commonest size, if that splits them at all, and that size."""
    sizes = Counter[int]()
    try:
        for record in read_records(lines, separator, ""):
            sizes[record.size] += 1
    except InputError:
        # An open quote is reported when the file is read. Here it must not hide the separator.
        if sizes.total() < 3:
            sizes = Counter(line.count(separator) + 1 for line in lines if separator in line)
    size = max(sizes, key=lambda each: (sizes[each], each), default=0)
    return sizes[size] * (size > 1), size
