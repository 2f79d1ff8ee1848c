"""Finds the files that a map or table names, as any system spells their paths."""

import posixpath
import re
from collections.abc import Sequence

from thorflow.data.sources.archives import is_place
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.samples import IMAGE_SUFFIXES, NO_LABEL, Sample, is_image
from thorflow.data.sources.volumes import FileNode, Files

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_MOST_SPARE = 16
_LONGEST_PATH = 1024


class Paths:
    """Relative ones start from the first of `bases` that has the file. Until one of those has any,
    a file is also looked for in its class's folder, and in the `spare` folders and archives."""

    def __init__(
        self, catalog: Catalog, bases: Sequence[FileNode], spare: Sequence[FileNode] = ()
    ) -> None:
        self._catalog = catalog
        self._bases = bases
        spare = [node for node in spare if node.is_folder] or spare
        self._spare = spare if len(spare) <= _MOST_SPARE else ()
        self._bases_suffice = False
        self._folders: dict[tuple[FileNode, str], FileNode | None] = {}

    def sample(self, split: str, path: str, label: str, line: str) -> Sample:
        path = _plain(path)
        if node := self._find(path, self._bases):
            self._bases_suffice = True
        elif not self._bases_suffice and (found := self._elsewhere(path, label)):
            if len(found) > 1:
                return Sample(split, found[0], label, line, "several folders have such a file")
            node = found[0]
        if node:
            return Sample(split, node, label, line, "" if label else NO_LABEL)
        absent = FileNode(self._bases[0].volume, posixpath.join(self._bases[0].path, path), 0)
        return Sample(split, absent, label, line, "the file is missing")

    def has_image(self, text: str) -> bool:
        """For any cell of a table, so an address in it is not visited."""
        if "://" in text or len(text) > _LONGEST_PATH:
            return False
        path = _plain(text).lstrip("/")
        for each in (path, f"/{path}") if text.lower().endswith(IMAGE_SUFFIXES) else (path,):
            node = self._find(each, self._bases)
            if any(map(is_image, [node] if node else self._elsewhere(each, ""))):
                return True
        return False

    def _elsewhere(self, path: str, label: str) -> list[FileNode]:
        if "://" in path or _ABSOLUTE.match(path):
            return []
        if label and (node := self._find(f"{label}/{path}", self._bases)):
            return [node]
        found = (self._find(path, [self._catalog.enter(place)]) for place in self._spare)
        return list(dict.fromkeys(filter(None, found)))

    def _find(self, path: str, bases: Sequence[FileNode]) -> FileNode | None:
        if re.match("https?://", path):  # A web server has no folders to list.
            return self._catalog.at(path)
        folder_path, name = posixpath.split(path)
        for base in bases:
            if (base, folder_path) not in self._folders:
                self._folders[base, folder_path] = self._folder(base, folder_path)
            if folder := self._folders[base, folder_path]:
                for suffix in ("", *IMAGE_SUFFIXES):  # Tables often leave it out.
                    if (node := self._catalog.child(folder, name + suffix)) and not node.is_folder:
                        return node
        return None

    def _folder(self, base: FileNode, path: str) -> FileNode | None:
        on_files = isinstance(self._catalog.volumes[base.volume], Files)
        if "://" in path or (path.startswith("/") and on_files):
            if found := self._anywhere(path):
                return found
        elif not _ABSOLUTE.match(path):
            return self._walk(base, path.split("/"))
        # A path from another machine: the longest end of it that exists here.
        parts = path.split("/")
        ends = (self._walk(base, parts[start:]) for start in range(1, len(parts) + 1))
        if found := next(filter(None, ends), None):
            return found if found != base or parts[-1].lower() == base.name.lower() else None
        return None

    def _anywhere(self, url: str) -> FileNode | None:
        outer, *inner = re.split(r"(?i)(?<=\.zip|\.tar)/", url, maxsplit=1)
        node = self._catalog.at(outer)
        if node is None or not is_place(node):
            return None
        return self._walk(self._catalog.enter(node), "".join(inner).split("/"))

    def _walk(self, folder: FileNode, parts: list[str]) -> FileNode | None:
        for part in parts:
            if part == "..":
                folder = folder._replace(path=posixpath.dirname(folder.path))
            elif part not in ("", "."):
                node = self._catalog.child(folder, part)
                if node is None or not is_place(node):
                    return None
                folder = self._catalog.enter(node)
        return folder


def _plain(path: str) -> str:
    """In CNTK, ... stands for the map's folder, and a.zip@/b for a member."""
    path = re.sub(r"^\.\.\./?", "", path.replace("\\", "/"))
    return re.sub(r"(?i)(\.zip|\.tar)@/?", r"\1/", path)
