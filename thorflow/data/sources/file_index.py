"""All of a source's files, and the image that an annotation means."""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from thorflow.data.sources.patterns import folded, parts_of
from thorflow.data.sources.samples import is_image
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode


def stem_of(name: str) -> str:
    return folded(posixpath.splitext(name)[0])


class FileIndex:
    def __init__(self, source: Source, files: Sequence[FileNode]) -> None:
        self.source = source
        self.images = [node for node in files if is_image(node)]
        self._others = [node for node in files if not is_image(node)]
        self.named = [source.file] if source.file else source.named.get("labels_file", [])

    @cached_property
    def _by_stem(self) -> dict[str, list[FileNode]]:
        found = defaultdict(list)
        for image in self.images:
            found[stem_of(image.name)].append(image)
        return found

    def files(self, *endings: str) -> list[FileNode]:
        return [node for node in self._others if node.name.lower().endswith(endings)]

    def label_files(self, *endings: str) -> list[FileNode]:
        """Only those that the settings name, if they name any."""
        if self.named:
            return [node for node in self.named if node.name.lower().endswith(endings)]
        return self.files(*endings)

    def parts(self, node: FileNode) -> list[str]:
        return list(map(folded, self.source.parts(node)))

    def has_image(self, name: str) -> bool:
        return stem_of(name) in self._by_stem

    def image(self, written: str, file: FileNode, where: str) -> FileNode | None:
        """For a path as a file gives it, which may be stale or lack its ending.

        Of namesakes, that with the most of the path counts, and then the one nearest to the file.
        """
        *folders, name = [*map(folded, parts_of(written))] or [""]
        found = self._by_stem.get(name) or self._by_stem.get(stem_of(name), [])
        if len(found) == 1:
            return found[0]
        merits = [self._merit(image, folders, name, file) for image in found]
        if not found or merits.count(max(merits)) > 1:
            problem = f"could be {self.source.shown(*found)}" if found else "is not in the source"
            self.source.ledger.skip(where, f"its image {written} {problem}")
            return None
        return found[merits.index(max(merits))]

    def _merit(
        self, image: FileNode, folders: list[str], name: str, file: FileNode
    ) -> tuple[int, ...]:
        *own, own_name = self.parts(image)
        *beside, file_name = self.parts(file)
        in_file_s_name = sum(folder in file_name or folder in beside for folder in own)
        return (
            _shared(own[::-1], folders[::-1]),
            _shared(own, beside),
            in_file_s_name,
            own_name == name,
        )


def _shared(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """How many names they begin with alike."""
    pairs = zip(ours, theirs, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
