"""A source's files as the settings see them: without what they exclude, and with what they name."""

import contextlib
import itertools
import posixpath
import shlex
from collections.abc import Iterable, Iterator, Sequence

from thorflow.data.ledger import Ledger, some
from thorflow.data.sources.archives import is_place, stem
from thorflow.data.sources.by_products import A_TOOL_S_RUNS, RUN_FOLDERS
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.patterns import Patterns, name_matches, parts_of
from thorflow.data.sources.samples import SPLIT_WORDS, is_image, split_named, words
from thorflow.data.sources.volumes import FOLDER, FileNode
from thorflow.errors import InputError
from thorflow.settings import SourceSettings

OTHER = "other"
"""The split of what is called train or val, where a setting gives that part to something else."""
EXCLUDED = "left out by data.exclude"
NOT_INCLUDED = "left out by data.include"
SAY_OUTRIGHT = (
    "Say what is what with data.train_split, data.val_split, data.labels_file and data.format, "
    "or leave things out with data.exclude."
)
PLACES_NAMED = ("train_split", "val_split", "labels_file", "classes_file")
_NAMING = (*PLACES_NAMED, "path_column", "label_column")


class Source(Catalog):
    def __init__(
        self,
        cleanup: contextlib.ExitStack,
        location: str,
        settings: SourceSettings,
        validation_only: bool,
        hidden: str = "",
    ) -> None:
        super().__init__(cleanup, hidden, settings.encoding)
        self.location = location
        self.settings = settings
        self.validation_only = validation_only
        self.splits = ("val",) if validation_only else ("train", "val")
        self.stored_side = None if validation_only else settings.stored_side
        self.ledger = Ledger(location)
        self.top = FileNode(-1, "")
        """The folder from which paths and patterns start."""
        self.file: FileNode | None = None
        """If the source is one file. Whatever lies beside that is not part of it."""
        self.named: dict[str, list[FileNode]] = {}
        """For each setting that was found to name something, the files and folders among that."""
        self.used: set[FileNode] = set()
        """What was read and is no image, such as a list of labels or a shard."""
        self.explained: dict[FileNode, str] = {}
        """What was passed over on purpose, and why."""
        self.label_headings: dict[str, list[str]] = {}
        """Of the columns that labels were taken from so far, each with its table's header."""
        self._include = Patterns(settings.include)
        self._exclude = Patterns(settings.exclude)

    def open(self) -> FileNode:
        """Sets `top` and `file`, and returns what `location` names."""
        root = self.at(self.location)
        if root is None:
            raise InputError(f"The data source {shlex.quote(self.location)} does not exist.")
        self.top = self.enter(root) if is_place(root) else folder_of(root)
        self.file = None if is_place(root) else root
        return root

    def children(self, folder: FileNode) -> Iterator[FileNode]:
        """Excluded images are still among them, as a list may label images by their order."""
        return (node for node in super().children(folder) if not self.why_hidden(node))

    def why_hidden(self, node: FileNode) -> str:
        """Empty for what `children` gives."""
        if node.size == FOLDER and node.name == "runs" and self._holds_runs(node):
            return A_TOOL_S_RUNS
        is_hidden = self.settings.exclude and not is_image(node) and self.is_excluded(node)
        return EXCLUDED if is_hidden else ""

    def _holds_runs(self, folder: FileNode) -> bool:
        """A class may be called runs too. YOLOv5 writes runs/train/exp."""
        inner = list(itertools.islice(super().children(folder), len(RUN_FOLDERS) + 3))
        return not any(map(is_image, inner)) and any(
            node.is_folder and (node.name in RUN_FOLDERS or self.child(node, "exp"))
            for node in inner
        )

    def is_excluded(self, node: FileNode) -> bool:
        return bool(self.settings.exclude) and self._exclude.match(self.parts(node))

    def is_included(self, node: FileNode) -> bool:
        return not self.settings.include or self._include.match(self.parts(node))

    def leave(self, node: FileNode, reason: str) -> None:
        """Those that are left out for one reason are counted together."""
        noun = "folder" if node.is_folder else "image" if is_image(node) else "file"
        self.ledger.count(noun, self.shown(node), reason)

    def count_samples(self, where: str) -> int:
        """Once they are listed in the table `samples`."""
        return self.database.execute(f"SELECT count(*) FROM samples WHERE {where}").fetchone()[0]

    def allows(self, *formats: str) -> bool:
        return self.settings.format in ("auto", *formats)

    def parts(self, node: FileNode) -> list[str]:
        """The names on the way to it from the top, with archives as folders."""
        if node.volume == self.top.volume:
            return parts_of(f"{node.path}/".removeprefix(f"{self.top.path}/"))
        holder = self.holders.get(node.volume)
        return [*(self.parts(holder) if holder else []), *parts_of(node.path)]

    def shown(self, *nodes: FileNode) -> str:
        return some([("/".join(self.parts(n)) or ".") + "/" * n.is_folder for n in nodes])

    def find_named(self, folder: FileNode, keys: Sequence[str]) -> None:
        """Looks here for the files and folders that the settings name, unless they are found."""
        for key in keys:
            if (pattern := getattr(self.settings, key)) and key not in self.named:
                if key.endswith("split"):
                    found = self._split_nodes(folder, pattern)
                else:
                    found = [node for node in self._glob(folder, pattern) if not node.is_folder]
                if found or (key == "train_split" and not parts_of(pattern)):
                    self.named[key] = found

    def named_splits(self) -> list[FileNode]:
        return [*self.named.get("train_split", ()), *self.named.get("val_split", ())]

    def check_named(self, keys: Sequence[str] = _NAMING) -> None:
        for key in keys:
            is_needed = not (key == "train_split" and self.validation_only)
            if (value := getattr(self.settings, key)) and key not in self.named and is_needed:
                there = some([node.name for node in self.children(self.top)], 10)
                hint = "" if key.endswith("column") else f" It holds {there}."
                raise InputError(
                    f"data.{key} is {value}, which matches nothing in {self.location}.{hint}"
                )

    @property
    def is_one_split(self) -> bool:
        """Whether data.train_split is the whole source."""
        return not parts_of(self.settings.train_split or "unset")

    def split_of(self, node: FileNode) -> str:
        """By the settings, or else by its name."""
        for split in ("val", "train"):
            if node in self.named.get(f"{split}_split", ()):
                return split
        split = split_named(node.name)
        if self.is_one_split:
            return ""
        key = "val_split" if split in ("val", "test") else "train_split"
        return OTHER if self.named.get(key) else split

    def split_called(self, text: str) -> str:
        """Of a cell in a split column, or of a folder inside a class's. Empty if it is unknown."""
        for split, key in (("val", "val_split"), ("train", "train_split")):
            if (pattern := getattr(self.settings, key)) and name_matches(text, pattern):
                self.named.setdefault(key, [])
                return split
        split = SPLIT_WORDS.get(text.lower(), "")
        setting = self.settings.train_split if split == "train" else self.settings.val_split
        if split:
            return OTHER if setting else split
        return OTHER if self.settings.train_split and self.settings.val_split else ""

    def wanted(self, files: Sequence[FileNode]) -> list[FileNode]:
        """Those of the splits that are read. They count as used."""
        splits = list(map(self.split_of, files))
        unwanted = {OTHER}
        if "val" in splits:
            unwanted.add("test")
        if self.validation_only:
            unwanted.add("train")
        chosen = [node for node, split in zip(files, splits, strict=True) if split not in unwanted]
        self.used.update(chosen)
        for split in ("train", "val", "test", ""):
            self.say_split(split, [node for node in chosen if self.split_of(node) == split])
        return chosen

    def say_split(self, split: str, nodes: Sequence[FileNode]) -> None:
        if nodes:
            kind = {"train": "Training images", "": "Images"}.get(split, "Validation images")
            self.ledger.decide(f"{kind} come from {self.shown(*nodes)}.")

    def _split_nodes(self, folder: FileNode, pattern: str) -> list[FileNode]:
        """A plain word also names test.csv, or else pets_test.zip."""
        if not parts_of(pattern):
            return []
        found = self._glob(folder, pattern)
        if len(parts_of(pattern)) > 1 or any(not is_place(node) for node in found):
            return found
        word = pattern.lower()
        entries = [n for n in self.children(folder) if not is_image(n)]
        for kind in (True, False):
            nodes = [node for node in entries if is_place(node) == kind]
            if not (kind and found):
                same = [node for node in nodes if node.name.lower().partition(".")[0] == word]
                found += same or [node for node in nodes if word in words(stem(node))]
        return found

    def _glob(self, folder: FileNode, pattern: str) -> list[FileNode]:
        if "://" in pattern or pattern.startswith("/"):
            return list(filter(None, [self.at(pattern)]))
        nodes: Iterable[FileNode] = [folder]
        for part in parts_of(pattern):
            nodes = [
                child
                for node in nodes
                if is_place(node)
                for child in self.children(self.enter(node))
                if not is_image(child) and name_matches(child.name, part)
            ]
        return list(nodes)


def folder_of(node: FileNode) -> FileNode:
    return FileNode(node.volume, posixpath.dirname(node.path))


def not_in_format(source: Source) -> InputError:
    return InputError(
        f"data.format is {source.settings.format}, but {source.location} has no such files. "
        "Name them with data.labels_file or data.train_split, or set data.format to auto."
    )
