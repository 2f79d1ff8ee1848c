"""What the pipeline needs of a kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from thorflow.data.readers.places import other_than_images
from thorflow.data.readers.reader import Layout, Nodes, layouts
from thorflow.data.readers.webdataset import is_shard
from thorflow.data.sources.archives import is_archive
from thorflow.data.sources.source import PLACES_NAMED, Source
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError
from thorflow.records.dataset import DatasetRecord
from thorflow.records.preparation import FileCounts
from thorflow.storage.folder import Folder

_MOST_WRAPPERS = 4


class OtherTargetError(InputError):
    """The labels are plainly of another kind."""

    def __init__(self, evidence: str, target: str = "") -> None:
        super().__init__(evidence)
        self.target = target
        """As `data.target` names it."""


@dataclass(frozen=True)
class Watcher:
    """Follows a preparation. Either function may end it by raising."""

    progress: Callable[[int, int], None] = lambda done, total: None
    check: Callable[[], None] = lambda: None
    """For work whose total is unknown."""
    only_looks: bool = False
    """It takes a dataset that nobody may train on, for its report."""


class Written(NamedTuple):
    fingerprint: str
    record: DatasetRecord
    duplicates: int
    example: str
    """The URL of an input to try a model on."""
    files: FileCounts


class Target(ABC):
    """One serves one preparation. Both steps note in `source.ledger` what they leave out."""

    name: str
    """Readers name it."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def options(self) -> Any:
        """As JSON values, all beside the source's settings that decides the dataset."""
        return None

    @abstractmethod
    def read(self) -> None:
        """Lists the samples, and refuses what it can before the long work of `write`."""

    @abstractmethod
    def write(self, store: Folder, watcher: Watcher) -> Written: ...

    def find_layout(self) -> tuple[Layout | None, FileNode, Nodes]:
        """The surest reader's, in the top folder or in one that it merely wraps. Then that
        folder, and all but its images."""
        source = self.source
        folder = source.top
        for _ in range(_MOST_WRAPPERS):
            source.find_named(folder, ["classes_file"] if source.file else PLACES_NAMED)
            entries = other_than_images(source, folder)
            files = list(dict.fromkeys([*entries, *source.named_splits()]))
            layout = next(layouts(source, self.name, folder, files), None)
            inner = [node for node in entries if node.is_folder] or list(
                filter(is_archive, entries)
            )
            if layout or source.file or len(inner) != 1 or is_shard(source, inner[0]):
                break
            if not other_than_images(source, source.enter(inner[0])):
                break
            folder = source.enter(inner[0])
        return layout, folder, entries
