"""Follows the paths of a map or table. It lists only the folders that they lead through."""

import posixpath
import re
from collections.abc import Sequence
from functools import cache

from thorflow.data.sources.archives import is_place
from thorflow.data.sources.samples import IMAGE_SUFFIXES, NO_LABEL, Sample, is_image
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode, Files
from thorflow.data.sources.written_paths import Names, plain_path, stale_path

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_WEB = re.compile("https?://")
_MOST_SPARE = 16
_LONGEST_PATH = 1024


class Paths:
    """Relative ones start from the first of `bases` that has the file. Until one of those has any,
    a file is also looked for in its class's folder, and in the `spare` folders and archives.

    A path that leads nowhere as it is written is followed again by names that are only alike.
    """

    def __init__(
        self, source: Source, bases: Sequence[FileNode], spare: Sequence[FileNode] = ()
    ) -> None:
        self._source = source
        self._bases = bases
        spare = [node for node in spare if node.is_folder] or spare
        self._spare = spare if len(spare) <= _MOST_SPARE else ()
        self._bases_suffice = False
        self._has_told = False
        self._folder_at = cache(self._folder)
        self._names_in = cache(self._names)

    def sample(self, split: str, written: str, label: str, line: str) -> Sample:
        path = plain_path(written)
        if node := self._find(path, self._bases):
            self._bases_suffice = True
            found = [node]
        else:
            found = [] if self._bases_suffice else self._elsewhere(path, label)
            if not found and (found := self._alike(path, label)):
                self._tell(line, written, found[0])
        if len(found) > 1:
            return Sample(split, found[0], label, line, "several folders have such a file")
        if found:
            return Sample(split, found[0], label, line, "" if label else NO_LABEL)
        absent = FileNode(self._bases[0].volume, posixpath.join(self._bases[0].path, path), 0)
        return Sample(split, absent, label, line, "the file is missing")

    def has_image(self, text: str) -> bool:
        """For any cell of a table, so an address in it is not visited."""
        if "://" in text or len(text) > _LONGEST_PATH:
            return False
        path = plain_path(text).lstrip("/")
        is_file_name = text.lower().endswith(IMAGE_SUFFIXES)
        for each in (path, f"/{path}") if is_file_name else (path,):
            node = self._find(each, self._bases)
            if any(map(is_image, [node] if node else self._elsewhere(each, ""))):
                return True
        return is_file_name and bool(self._alike(plain_path(text), ""))

    def _tell(self, line: str, written: str, node: FileNode) -> None:
        if line and not self._has_told:
            self._has_told = True
            self._source.ledger.decide(
                f"{line}: {written} is taken for {self._source.shown(node)}. Other names that are "
                "spelled another way are matched likewise."
            )

    def _alike(self, path: str, label: str) -> list[FileNode]:
        if "://" in path and not path.startswith("file://"):
            return []
        path = stale_path(path)
        if node := self._find(path, self._bases, loosely=True):
            return [node]
        return [] if self._bases_suffice else self._elsewhere(path, label, loosely=True)

    def _elsewhere(self, path: str, label: str, loosely: bool = False) -> list[FileNode]:
        if "://" in path or _ABSOLUTE.match(path):
            return []
        if label and (node := self._find(f"{label}/{path}", self._bases, loosely)):
            return [node]
        found = (self._find(path, [self._source.enter(place)], loosely) for place in self._spare)
        return list(dict.fromkeys(filter(None, found)))

    def _find(self, path: str, bases: Sequence[FileNode], loosely: bool = False) -> FileNode | None:
        if _WEB.match(path):  # A web server has no folders to list.
            return self._source.at(path)
        folder_path, name = posixpath.split(path)
        for folder in filter(None, (self._folder_at(base, folder_path, loosely) for base in bases)):
            for suffix in ("", *IMAGE_SUFFIXES):  # Tables often leave it out.
                if (node := self._source.child(folder, name + suffix)) and not node.is_folder:
                    return node
            if loosely and (node := self._names_in(folder, True).only(name)):
                return node
        return None

    def _names(self, folder: FileNode, of_images: bool) -> Names:
        is_wanted = is_image if of_images else is_place
        return Names(list(filter(is_wanted, self._source.children(folder))))

    def _folder(self, base: FileNode, path: str, loosely: bool) -> FileNode | None:
        on_files = isinstance(self._source.volumes[base.volume], Files)
        if "://" in path or (path.startswith("/") and on_files):
            if found := self._anywhere(path):
                return found
        elif not _ABSOLUTE.match(path):
            return self._walk(base, path.split("/"), loosely)
        # A path from another machine: the longest end of it that exists here.
        parts = path.split("/")
        ends = (self._walk(base, parts[start:], loosely) for start in range(1, len(parts) + 1))
        if found := next(filter(None, ends), None):
            return found if found != base or parts[-1].lower() == base.name.lower() else None
        return None

    def _anywhere(self, url: str) -> FileNode | None:
        outer, *inner = re.split(r"(?i)(?<=\.zip|\.tar)/", url, maxsplit=1)
        node = self._source.at(outer)
        if node is None or not is_place(node):
            return None
        return self._walk(self._source.enter(node), "".join(inner).split("/"), False)

    def _walk(self, folder: FileNode, parts: list[str], loosely: bool) -> FileNode | None:
        for part in parts:
            if part == "..":
                folder = folder._replace(path=posixpath.dirname(folder.path))
            elif part not in ("", "."):
                node = self._source.child(folder, part)
                if node is None and loosely:
                    node = self._names_in(folder, False).spelled_as(part)
                if node is None or not is_place(node):
                    return None
                folder = self._source.enter(node)
        return folder
