"""Which of a source's lists of classes gives the numbers in a file of boxes their names."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from thorflow.data.readers.class_names import numbered_class_names
from thorflow.data.sources.file_index import FileIndex, shared_start
from thorflow.data.sources.source import folder_of
from thorflow.data.sources.text import read_lines, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

NAMING_FILES = (".names", "classes.txt", "labels.txt", "_darknet.labels")


class ClassList(NamedTuple):
    names: dict[int, str]
    title: str
    """Its files, as a message shows them. Empty if there are none."""
    declared: frozenset[str]

    def name_of(self, label: str, where: str) -> str:
        """Empty unless the label is a number."""
        if (index := whole_number(label)) is None:
            return ""
        if self.title and index not in self.names:
            known = f"{min(self.names)} to {max(self.names)}" if self.names else "none"
            raise InputError(
                f"{where}: {index} is no known class. {self.title} names {known}. Mend that list, "
                "or name the right one in data.classes_file."
            )
        return self.names.get(index, str(index))


class ClassLists:
    """labelImg writes a list into each folder, each in an order of its own."""

    def __init__(self, tree: FileIndex, described: Mapping[FileNode, dict[int, str]]) -> None:
        """`described` has the names in the source's YAML files."""
        self._tree = tree
        self._named = tree.source.named.get("classes_file")
        self._described = described
        self._texts = tree.files(*NAMING_FILES)
        self._of_folders: dict[FileNode, ClassList] = {}

    def of(self, file: FileNode) -> ClassList:
        if (folder := folder_of(file)) not in self._of_folders:
            lists = self._named or [
                each
                for kind in (self._described, self._texts)
                for each in nearest(self._tree, kind, file)
            ]
            self._of_folders[folder] = self._joined(lists)
        return self._of_folders[folder]

    def _joined(self, lists: list[FileNode]) -> ClassList:
        source = self._tree.source
        source.used.update(lists)
        found: dict[int, tuple[str, FileNode]] = {}
        for file in lists:
            for index, name in self._names_in(file).items():
                other, origin = found.setdefault(index, (name, file))
                if other != name:
                    raise InputError(
                        f"In {source.location}, class {index} is {other} in {source.shown(origin)} "
                        f"and {name} in {source.shown(file)}. Choose with data.classes_file."
                    )
        if lists:
            source.ledger.decide(f"The classes' names are in {source.shown(*lists)}.")
        else:
            source.ledger.warn(
                "No data.yaml or classes.txt names the classes, so they go by their numbers."
            )
        names = {index: name for index, (name, _) in found.items()}
        return ClassList(names, source.shown(*lists), frozenset(names.values()))

    def _names_in(self, file: FileNode) -> dict[int, str]:
        if file in self._described:
            return self._described[file]
        source = self._tree.source
        return numbered_class_names(read_lines(source, file), source.url(file), source.ledger)


def nearest(tree: FileIndex, files: Iterable[FileNode], node: FileNode) -> list[FileNode]:
    """Those that share the most folders with it. One above it outranks one in another branch."""
    own = tree.parts(node)[:-1]

    def closeness(file: FileNode) -> tuple[int, bool]:
        folders = tree.parts(file)[:-1]
        shared = shared_start(own, folders)
        return shared, shared == len(folders)

    ranked = {file: closeness(file) for file in files}
    best = max(ranked.values(), default=None)
    return [file for file, rank in ranked.items() if rank == best]
