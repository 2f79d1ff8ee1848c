"""What a path in a label file means, however a tool or another system has spelled it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from urllib.parse import unquote

from thorflow.data.sources.patterns import folded, parts_of
from thorflow.data.sources.samples import IMAGE_SUFFIXES
from thorflow.data.sources.volumes import FileNode

_UPLOAD_FOLDER = re.compile(r"^/data/upload/[0-9]+/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""Label Studio puts these before a file's name."""


def plain_path(written: str) -> str:
    """With slashes. Label Studio has /data/local-files/?d=PATH. In CNTK, ... stands for the map's
    folder, and a.zip@/b for a member."""
    if "?d=" in written:
        written = unquote(written.partition("?d=")[2])
    path = re.sub(r"^\.\.\./?", "", written.replace("\\", "/"))
    return re.sub(r"(?i)(\.zip|\.tar)@/?", r"\1/", path)


def stale_path(path: str) -> str:
    """What is left of a plain path where its server or its upload folder is gone."""
    if "://" in path:
        return unquote(path.partition("://")[2].partition("?")[0])
    return _UPLOAD_FOLDER.sub("", path)


def path_parts(written: str) -> list[str]:
    return [*map(folded, parts_of(stale_path(plain_path(written.strip()))))] or [""]


def stem_of(name: str) -> str:
    return folded(posixpath.splitext(name)[0])


class Names:
    """Finds files by a name without folders."""

    def __init__(self, nodes: Sequence[FileNode]) -> None:
        self._nodes = nodes

    def like(self, name: str) -> list[FileNode]:
        """Those that it may mean. It may lack its ending, or have another."""
        name = folded(name)
        stem, ending = posixpath.splitext(name)
        return (
            self._by_stem.get(name)
            or (ending[1:].isalpha() and self._by_stem.get(stem))
            or self._by_loose_name.get(_loose(name))
            or self._by_loose_name.get(_loose(_UPLOAD_PREFIX.sub("", name)), [])
        )

    def only(self, name: str) -> FileNode | None:
        """Where other files have its ending, a missing a.jpg is not the a.png beside them."""
        found = self.like(name)
        if (ending := _ending(name)) in self._endings:
            found = [node for node in found if _ending(node.name) == ending]
        return found[0] if len(found) == 1 else None

    def spelled_as(self, name: str) -> FileNode | None:
        """For a folder, whose name has no ending or prefix to drop."""
        found = self._by_loose_name.get(_loose(name), [])
        return found[0] if len(found) == 1 else None

    @cached_property
    def _by_stem(self) -> dict[str, list[FileNode]]:
        return self._by(stem_of)

    @cached_property
    def _by_loose_name(self) -> dict[str, list[FileNode]]:
        return self._by(_loose)

    @cached_property
    def _endings(self) -> set[str]:
        return {_ending(node.name) for node in self._nodes}

    def _by(self, key: Callable[[str], str]) -> dict[str, list[FileNode]]:
        found = defaultdict(list)
        for node in self._nodes:
            found[key(node.name)].append(node)
        return found


def _ending(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _loose(name: str) -> str:
    """Tools escape a name's letters, replace its spaces, and drop both endings of 1.webp.png."""
    name = folded(unquote(name))
    while name.endswith(IMAGE_SUFFIXES):
        name = name.rpartition(".")[0]
    return re.sub("[ #]", "_", name)
