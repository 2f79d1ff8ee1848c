"""All of a source's files, and the image that an annotation means."""

import itertools
import posixpath
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from thorflow.data.sources.archives import is_archive
from thorflow.data.sources.patterns import parts_of
from thorflow.data.sources.samples import is_image
from thorflow.data.sources.source import Source, folder_of, is_place
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

MOST_DEPTH = 32
MOST_NESTED_ARCHIVES = 3


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def stem_of(name: str) -> str:
    return folded(posixpath.splitext(name)[0])


class Tree:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.lost: list[tuple[str, str]] = []
        """Annotations that can't be used: where each is, and why."""
        root = source.at(source.location)
        if root is None:
            raise InputError(f"The data source {shlex.quote(source.location)} does not exist.")
        source.top = source.enter(root) if is_place(root) else folder_of(root)
        files = [node for node in self._walk(source.top, 0, 0) if not source.is_excluded(node)]
        self.images = [node for node in files if is_image(node)]
        self._others = [node for node in files if not is_image(node)]
        source.find_named(source.top, ["labels_file", "classes_file"])
        source.check_named(["labels_file", "classes_file"])
        self.named = source.named.get("labels_file", []) if is_place(root) else [root]
        self._by_stem = defaultdict(list)
        for image in self.images:
            self._by_stem[stem_of(image.name)].append(image)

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
            self.lost.append((where, f"its image {written} {problem}"))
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

    def _walk(self, folder: FileNode, depth: int, archives: int) -> Iterator[FileNode]:
        if depth > MOST_DEPTH or archives > MOST_NESTED_ARCHIVES:
            raise InputError(
                f"{self.source.url(folder)} lies deeper than the limit of {MOST_DEPTH} folders or "
                f"{MOST_NESTED_ARCHIVES} archives. A link may lead to a folder that holds it."
            )
        children = list(self.source.children(folder))
        folders = {child.name for child in children if child.is_folder}
        for child in children:
            if is_archive(child) and child.name.partition(".")[0] in folders:
                self.source.notes.leave(self.source.url(child), "it is unpacked beside itself")
            elif is_place(child):
                yield from self._walk(
                    self.source.enter(child), depth + 1, archives + is_archive(child)
                )
            else:
                yield child


def _shared(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """How many names they begin with alike."""
    pairs = zip(ours, theirs, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
