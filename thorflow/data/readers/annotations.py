"""What every format of boxes gives."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from thorflow.data.readers.reader import Layout, Nodes, Reader
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode


class Kind(IntEnum):
    PLAIN = 0
    DIFFICULT = 1
    CROWD = 2


class Box(NamedTuple):
    name: str
    corners: tuple[float, ...]
    """Left, top, right and bottom. NaN stands for what is no number."""
    where: str
    """The file that has it, and its line or id."""
    kind: Kind = Kind.PLAIN


@dataclass(slots=True)
class Annotation:
    image: FileNode
    file: FileNode | None
    """What it was read from. Its name may tell the split."""
    boxes: Collection[Box] = ()
    in_shares: bool = False
    """Whether the corners are shares of the width and height."""
    size: tuple[float, float] | None = None
    """The recorded width and height."""
    splits: tuple[str, ...] = ()
    """The names of the splits that a list, a column or a setting of the source puts it in."""
    written: str = ""
    """The image's path as the file has it."""
    classes: frozenset[str] = frozenset()
    """Those that the source gives an id each, so that none is another's misspelling."""
    tags: tuple[str, ...] = ()
    """Classes of the whole image."""


def annotated(
    tree: FileIndex, written: str, file: FileNode, where: str, **facts: Any
) -> Iterator[Annotation]:
    """One, or none if the image is missing."""
    if image := tree.image(written, file, where):
        yield Annotation(image, file, written=written, **facts)


def number(value: object) -> float:
    """With a decimal point or comma. NaN for anything else."""
    text = (
        unicodedata.normalize("NFKC", str(value))
        .strip()
        .strip('"')
        .replace(",", ".")
        .replace("−", "-")
    )
    is_number = re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([Ee][-+]?[0-9]{1,2})?", text)
    return float(text) if is_number else math.nan


def recorded_size(width: object, height: object) -> tuple[float, float] | None:
    """Tools write 0 where they don't know it."""
    size = number(width), number(height)
    return size if size[0] > 0 and size[1] > 0 else None


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def box_reader(
    name: str,
    title: str,
    is_present: Callable[[FileIndex], object],
    read: Callable[[FileIndex], Iterator[Annotation]],
    doubt: int,
) -> Reader:
    def read_own(source: Source, folder: FileNode, files: Nodes) -> Layout | None:
        tree = files if isinstance(files, FileIndex) else FileIndex(source, files)
        return Layout(title, read(tree)) if is_present(tree) else None

    return Reader("boxes", (name,), read_own, doubt)
