"""What reads one format of labels, and the registry of them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from thorflow import plugins
from thorflow.data.sources.archives import is_place
from thorflow.data.sources.source import OTHER, Source
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

ENTRY_POINTS = "thorflow.readers"

Nodes = Sequence[FileNode]


@dataclass(frozen=True)
class Layout:
    kind: str
    samples: Iterable[Any]
    """What its target takes: `Sample`s, or for boxes `Annotation`s."""
    classes: Sequence[str] = ()
    """Their order, where the source numbers them."""
    mean: tuple[float, float, float] | None = None
    spellings: Sequence[str] = ()
    """The training classes' names, where only validation is read."""

    def unsplit(self) -> "Layout":
        return replace(self, samples=(sample._replace(split="") for sample in self.samples))


@dataclass(frozen=True)
class Reader:
    target: str
    formats: tuple[str, ...]
    """The values of `data.format`, beside `auto`, with which it is asked."""
    read: Callable[[Source, FileNode, Nodes], Layout | None]
    """Gets a folder and its files, and gives None unless they are its own. It adds those that it
    takes labels from to `source.used`."""
    doubt: int = 0
    """Readers are asked in this order. One that knows its files by their names has least."""


def layouts(source: Source, target: str, folder: FileNode, files: Nodes) -> Iterator[Layout]:
    """From each reader that finds its own files, the surest first."""
    every = [*plugins.installed(ENTRY_POINTS), *plugins.built_in(__package__, "READERS")]
    readers = sorted((each for each in every if each.target == target), key=lambda r: r.doubt)
    formats = sorted({"auto"}.union(*(reader.formats for reader in readers)))
    if source.settings.format not in formats:
        raise InputError(
            f"data.format is {source.settings.format}, but here it must be one of "
            f"{', '.join(formats)}."
        )
    for reader in readers:
        if source.allows(*reader.formats) and (layout := reader.read(source, folder, files)):
            yield layout


def class_reader(
    name: str,
    matches: Callable[[FileNode], bool],
    read: Callable[[Source, FileNode, Nodes, Nodes], Layout],
) -> Reader:
    """For a format whose files are known by their names. `read` gets those, then all beside."""

    def read_own(source: Source, folder: FileNode, entries: Nodes) -> Layout | None:
        is_asked = source.settings.format == name
        if source.file:
            is_own = is_asked or matches(source.file)
            return read(source, folder, [source.file], entries).unsplit() if is_own else None
        files = list(filter(matches, candidates(source, entries)))
        if is_asked:
            given = source.named.get("labels_file") or source.named_splits()
            files = list(dict.fromkeys([*files, *(node for node in given if not is_place(node))]))
        return read(source, folder, source.wanted(files), entries) if files else None

    return Reader("class", (name,), read_own, doubt=1)


def candidates(source: Source, entries: Nodes) -> Nodes:
    """Those that the settings leave as files of labels."""
    return source.named.get("labels_file") or [n for n in entries if source.split_of(n) != OTHER]
