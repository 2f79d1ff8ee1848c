"""Every kind of file that lists images, as rows of cells."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from thorflow.data.delimited import Cells
from thorflow.data.sources.samples import IMAGE_SUFFIXES
from thorflow.data.sources.source import Source
from thorflow.data.sources.text import (
    fields,
    filled,
    is_comment,
    read_lines,
    read_sheet,
    whole_number,
)
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

SHEETS = (".csv", ".tsv", ".parquet", ".xlsx", ".xlsm")
JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*SHEETS, *JSON_LINES, ".txt", ".list")
_SAMPLE_RECORDS = 100
_ENDING = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PATH_FIRST = re.compile(rf'"?(.*?(?:{_ENDING}))"?(?:[\s,;|]+(.*))?', re.IGNORECASE)


class Rows(Protocol):
    url: str

    def where(self, line: int) -> str: ...

    def rows(self) -> Iterator[Cells]: ...

    def top(self, count: int) -> list[Cells]: ...


def read_rows(source: Source, node: FileNode) -> Rows:
    if node.name.lower().endswith(SHEETS):
        return read_sheet(source, node)
    kind = JsonLines if node.name.lower().endswith(JSON_LINES) else Lines
    return kind(source.url(node), lambda: read_lines(source, node))


class Lines:
    """A path and its label on each line. Both may hold spaces, so the path's ending parts them."""

    def __init__(self, url: str, lines: Callable[[], Iterator[str]]) -> None:
        self.url = url
        self._lines = lines

    def where(self, line: int) -> str:
        return f"{self.url}, line {line}"

    def rows(self) -> Iterator[Cells]:
        for line, text in filled(self._lines()):
            yield line, _cells(text)

    def top(self, count: int) -> list[Cells]:
        return list(itertools.islice(self.rows(), count))


def _cells(text: str) -> list[str]:
    match = _PATH_FIRST.fullmatch(text)
    if "\t" in text or not match:
        return [text] if is_comment(text) and not match else fields(text) or [text]
    path = match[1]
    label = (match[2] or "").strip('"').strip()
    if re.fullmatch(r"[0-9]+([\s,;]+[0-9]+)+", label) and whole_number(label) is None:
        return [path, *re.findall("[0-9]+", label)]
    return [path, label] if label else [path]


class JsonLines(Lines):
    """The keys are its header, on line 0."""

    def rows(self) -> Iterator[Cells]:
        first = itertools.islice(self._records(), _SAMPLE_RECORDS)
        keys = list(dict.fromkeys(key for _, record in first for key in record))
        yield 0, list(keys)
        for line, record in self._records():
            yield line, [_text(record.get(key)) for key in keys]

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, text in filled(self._lines()):
            try:
                pairs = json.loads(text, object_pairs_hook=tuple)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{self.where(line)} is not a whole JSON object.") from error
            if not isinstance(pairs, tuple):
                raise InputError(f"{self.where(line)} is not a JSON object.")
            record = {key.strip().lower(): value for key, value in pairs}
            if len(record) < len(pairs):
                raise InputError(f"{self.where(line)} has a key twice.")
            yield line, record


def _text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if value is None or value != value:  # pandas writes NaN for a gap.
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
