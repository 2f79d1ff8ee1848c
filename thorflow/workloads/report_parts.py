"""What a workload can put in a report. All text in it stays text."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

SHOWN_CLASSES = 10


class Link(str):
    """A table's cell that leads somewhere."""

    url: str

    @classmethod
    def to(cls, url: str, text: str) -> "Link":
        link = cls(text)
        link.url = url
        return link


@dataclass(frozen=True)
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    unfolded: int | None = None
    """A page shows this many rows, and the rest on request."""


@dataclass(frozen=True)
class Matrix:
    """Counts, of which those on the diagonal are the right ones."""

    title: str
    note: str
    rows: Sequence[str]
    columns: Sequence[str]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Thumbnail:
    title: str
    """The browser draws it, in any script."""
    jpeg: bytes

    def data_url(self) -> str:
        return "data:image/jpeg;base64," + base64.b64encode(self.jpeg).decode()


@dataclass(frozen=True)
class Photo(Thumbnail):
    file: str


@dataclass(frozen=True)
class Gallery:
    title: str
    note: str
    photos: Sequence[Photo]
    is_large: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    note: str
    svg: str

    def data_url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


Part = Table | Matrix | Gallery | Plot
