"""Text as lines, and CSV or TSV text as records with their line numbers, which Arrow lacks."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import webencodings

from thorflow.errors import InputError
from thorflow.settings.source import encoding_named

MOST_CHARACTERS = 2**20
_OPEN_QUOTE = 'a quote is left open. Close it, or write it as "" inside quotes.'

Cells = tuple[int, list[str]]
"""A row, with the line on which it starts."""

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


def decoded_lines(
    file: IO[bytes], url: str, encoding: str = "utf-8", longest: int = -1
) -> Iterator[str]:
    """A byte-order mark outranks `encoding`."""
    chosen = webencodings.decode(file.read(3), encoding_named(encoding), errors="ignore")[1]
    file.seek(0)
    text = io.TextIOWrapper(file, chosen.codec_info.name)
    try:
        while line := text.readline(longest):
            if len(line) == longest:
                raise InputError(f"{url} has a line beyond the limit of {longest >> 20} MiB.")
            # Files that were joined have a byte-order mark at each joint.
            yield line.lstrip("\ufeff")
    except UnicodeError as error:
        raise InputError(
            f"{url} is not {chosen.name.upper()} text. Save it as UTF-8, or for a run set "
            "data.encoding, such as to windows-1252."
        ) from error


def find_separator(top: Sequence[str]) -> tuple[str, int]:
    """The one that splits most of these lines alike, and into how many cells."""
    uncommented = [line for line in top if line.strip() and not line.startswith("# ")]
    shapes = {mark: _shape(uncommented or top, mark) for mark in "\t;|,"}
    separator = max(shapes, key=shapes.__getitem__)
    return separator, shapes[separator][1]


def read_records(lines: Iterable[str], separator: str, url: str) -> Iterator[Cells]:
    """Blank lines give none."""
    # A last empty line shows a quote that is still open at the end.
    to_parse, to_check = itertools.tee(itertools.chain(lines, ["\n"]))
    reader = csv.reader(to_parse, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            text = next(to_check)
            if reader.line_num > line:
                others = itertools.islice(to_check, reader.line_num - line)
                _check_quotes([text, *others], separator, len(cells) - 1)
            if text.strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{url}, line {line}: {_OPEN_QUOTE}") from error


def _check_quotes(lines: list[str], separator: str, separators: int) -> None:
    """Of a record that takes several lines."""
    if sum(map(len, lines)) > MOST_CHARACTERS:  # Another library may have raised csv's own limit.
        raise csv.Error
    tight = (re.sub('" +', '"', line) for line in lines)
    next(csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True))
    # Two stray quotes make one valid cell of all between them, and each line is then a whole row.
    # Prose can match by chance in a separator or two.
    is_telling = (len(lines) - 1) * separators > 2
    if is_telling and all(line.count(separator) == separators for line in lines if line.strip()):
        raise csv.Error


def _shape(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """How many records have the commonest size, if that splits them at all, and that size."""
    sizes = Counter[int]()
    try:
        for _, cells in read_records(lines, separator, ""):
            sizes[len(cells)] += 1
    except InputError:
        # An open quote is reported when the file is read. Here it must not hide the separator.
        if sizes.total() < 3:
            sizes = Counter(line.count(separator) + 1 for line in lines if separator in line)
    size = max(sizes, key=lambda each: (sizes[each], each), default=0)
    return sizes[size] * (size > 1), size


def inert(cell: Any) -> Any:
    """For a cell that is written: a spreadsheet takes it for text, and never for a formula."""
    # What starts one, also in its full-width form, and the mark itself, so that it can be undone.
    needs_mark = isinstance(cell, str) and re.match(r"\s*[=+\-@＝＋－＠]|['\t\r\n]", cell)
    return f"'{cell}" if needs_mark else cell


def append_row(file: Path, row: Mapping[str, Any]) -> None:
    """Under the file's own header, which a new file gets from this row."""
    with file.open("a+", encoding="utf-8", errors="replace", newline="") as text:
        text.seek(0)
        header = next(csv.reader([text.readline().lstrip("\ufeff")]), None)
        text.seek(0, io.SEEK_END)
        cells = {inert(name): inert(cell) for name, cell in row.items()}
        writer = csv.DictWriter(
            text, header or list(cells), extrasaction="ignore", quoting=csv.QUOTE_NONNUMERIC
        )
        if not header:
            writer.writeheader()
        writer.writerow(cells)
