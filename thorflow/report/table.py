"""A table of a report. Every cell is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

SHOWN_CLASSES = 10


@dataclass(frozen=True)
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
