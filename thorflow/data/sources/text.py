"""The lines of a label, map or class file."""

import io
import re
from collections.abc import Iterator

from thorflow.data.delimited import decoded_lines
from thorflow.data.sheet import Sheet
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

MAX_BYTES = 2**30
TITLE_LINES = 20
"""How many lines may come before the first that holds data."""


def read_lines(catalog: Catalog, node: FileNode) -> Iterator[str]:
    return decoded_lines(io.BytesIO(read_bytes(catalog, node)), catalog.url(node), catalog.encoding)


def read_sheet(source: Source, node: FileNode) -> Sheet:
    data = read_bytes(source, node)
    sheet = Sheet(source.url(node), lambda: io.BytesIO(data), source.encoding)
    if sheet.doubt:
        source.ledger.warn(sheet.doubt)
    return sheet


def read_bytes(catalog: Catalog, node: FileNode) -> bytes:
    if node.size > MAX_BYTES:
        raise InputError(f"{catalog.url(node)} is larger than the limit of 1 GiB.")
    return catalog.read(node)


def filled(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Those that are not empty, with their numbers."""
    for number, line in enumerate(lines, 1):
        if text := line.strip().strip(" \t,;\0\x1a\ufeff"):
            yield number, text


def is_comment(first_cell: str) -> bool:
    """How a comment starts. So may a name, such as # 1 plan."""
    return first_cell.startswith("# ")


def is_sum(first_cell: str) -> bool:
    """The name of a row in which a spreadsheet adds up a column."""
    return first_cell.casefold().rstrip(":") in ("total", "grand total", "sum")


def fields(line: str) -> list[str]:
    """Tabs separate them. Without any, the last comma, semicolon or space does."""
    if "\t" in line:
        parts = line.split("\t")
    else:
        *first, last = line.rsplit(max(" ,;|", key=line.rfind), 1)
        parts = [*(part.rstrip(" ,;|") for part in first), last]
    return [text for part in parts if (text := part.strip().strip('"').strip())]


def whole_number(text: str) -> int | None:
    """Also as a spreadsheet or pandas writes it, such as 3.0 or 3E+00."""
    if not re.fullmatch(r"[0-9]{1,9}([.,][0-9]*)?([Ee]\+0[0-8])?", text):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() and not re.search(r",[0-9]{3}$", text) else None
