"""An .xlsx file as the CSV text that a spreadsheet would save, with a line for each row."""

import csv
import datetime
import functools
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from thorflow.errors import InputError

MOST_BYTES = 256 * 2**20
_MOST_SHEET_BYTES = 2**30
_MOST_OTHER_BYTES = 128 * 2**20
"""Unpacked. Sheets are read a row at a time, but shared texts and styles are held in memory."""
_MOST_ROWS = 2**20


class Workbook(NamedTuple):
    text: bytes
    width: int
    sheets: tuple[str, ...]
    """The visible ones that hold anything. The first holds most, and is read."""


@functools.lru_cache(maxsize=2)  # Readers try a file several times.
def read_workbook(data: bytes, url: str, most_columns: int) -> Workbook:
    import openpyxl  # It takes a while, and most runs have no use for it.

    try:
        _check_size(data, url)
        with warnings.catch_warnings(action="ignore"):  # of the styles that it passes over
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            texts = {sheet.title: _as_csv(_rows(sheet, url, most_columns)) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(f"{url} is damaged, or no .xlsx workbook: {error}") from error
    # A cover or a page of notes may come before the data.
    names = sorted((name for name in texts if texts[name][1]), key=lambda n: -len(texts[n][0]))
    return Workbook(*texts[names[0]], tuple(names)) if names else Workbook(b"", 0, ())


def _as_csv(rows: Iterator[list[str]]) -> tuple[bytes, int]:
    """With its width."""
    lines = [(len(cells), _line(cells)) for cells in rows]
    width = max((size for size, _ in lines), default=0)
    text = "".join(f"{line}{',' * (width - size) if size else ''}\n" for size, line in lines)
    return text.encode(), width


def _check_size(data: bytes, url: str) -> None:
    members = zipfile.ZipFile(io.BytesIO(data)).filelist
    sheets = sum(each.file_size for each in members if "worksheets/" in each.filename)
    others = sum(each.file_size for each in members if "media/" not in each.filename) - sheets
    if len(data) > MOST_BYTES or sheets > _MOST_SHEET_BYTES or others > _MOST_OTHER_BYTES:
        raise InputError(
            f"{url} is beyond the limits for a workbook: 256 MiB, and unpacked 1 GiB of sheets and "
            "128 MiB of texts. Save it as CSV."
        )


def _rows(sheet: Any, url: str, most_columns: int) -> Iterator[list[str]]:
    """Without empty cells at their ends."""
    sheet.reset_dimensions()  # Programs state wrong ones.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(_text, row))
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) > most_columns or number > _MOST_ROWS:
            raise InputError(
                f"{url}, row {number} is beyond the limit of {most_columns:,} columns or "
                f"{_MOST_ROWS:,} rows."
            )
        yield cells


def _line(cells: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cells)
    return line.getvalue()


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else " ".join(str(value).splitlines())
    if value % 1 == 0:
        # A postcode may be a number that is shown with leading zeros.
        is_code = re.fullmatch("00+", cell.number_format or "")
        return str(int(value)).zfill(len(cell.number_format) if is_code else 0)
    # With a fourth decimal, nobody takes 1.255 for a thousand.
    return re.sub(r"(\.[0-9]{3})$", r"\g<1>0", format(value, ".15g"))
