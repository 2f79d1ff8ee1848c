"""Accounts for all that a source holds beside its samples. What looks like a split or a list of
labels is refused unless there is a reason to pass it over."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from thorflow.data.ledger import counted
from thorflow.data.readers.choose_tables import LIST_FOLDERS, MOST_LISTS, TABLES, in_list_folders
from thorflow.data.readers.class_names import is_class_file, is_list_of_labels
from thorflow.data.readers.flat import lacks_label
from thorflow.data.readers.folders import is_sidecar
from thorflow.data.readers.label_tables import LabelTable, Tables, may_be_table
from thorflow.data.readers.places import class_places, holds_images, is_unlabelled
from thorflow.data.sources.archives import is_archive, is_place, stem
from thorflow.data.sources.catalog import Catalog, to_bytes, to_node
from thorflow.data.sources.rows import SUFFIXES, read_rows
from thorflow.data.sources.samples import (
    NOT_AN_IMAGE,
    NOT_IN_A_CLASS,
    is_image,
    split_named,
    words,
)
from thorflow.data.sources.source import EXCLUDED, SAY_OUTRIGHT, Source, folder_of
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

ONE_SET = "one set of classes"
_MOST_NAMED = 3
"""More that are unused for one reason are counted."""
_DATA = (*SUFFIXES, ".json", ".mat", ".xls", ".npy")
_LABEL_WORDS = {"label", "labels", "classes", "annotations", "truth", "gt", "list", "split"}
_COMPANIONS = {"mask", "masks", "label", "labels", "annotations", "gt"}


class Leftovers:
    """It reads the table `samples`, before any rows are dropped from it."""

    def __init__(self, source: Source, kind: str, has_validation: bool) -> None:
        self._source = source
        self._database = source.database
        self._kind = kind
        self._has_validation = has_validation
        self._counts = Counter[tuple[str, str]]()
        self._examples: dict[tuple[str, str], list[FileNode]] = {}
        self._lists_opened = 0
        query = "SELECT DISTINCT class FROM samples WHERE problem = ''"
        self._classes = {name.casefold() for (name,) in self._database.execute(query)}
        self._busy: set[tuple[int, str]] = set()
        """The folders and archives with anything in them that is used."""
        for row in self._database.execute("SELECT volume, path FROM samples"):
            self._mark(to_node(row))
        for node in source.used:
            self._mark(node)

    def account(self) -> None:
        source = self._source
        self._walk(source.top)
        query = "SELECT volume, path, size, stamp, offset FROM samples WHERE problem IN (?, ?)"
        for row in self._database.execute(query, [NOT_IN_A_CLASS, NOT_AN_IMAGE]):
            if (node := to_node(row)) not in source.used:
                self._of_list(node)  # It is among the skipped files already.
        for (reason, noun), count in self._counts.items():
            examples = self._examples[reason, noun]
            if count <= _MOST_NAMED:
                for node in examples:
                    source.ledger.leave(source.url(node), reason)
            else:
                many = f"{counted(count, noun)}, such as {source.shown(examples[0])}"
                source.ledger.leave(source.location, f"{many}: {reason}")

    def _mark(self, node: FileNode) -> None:
        volume = node.volume
        path = node.path
        while (key := (volume, posixpath.dirname(path))) not in self._busy:
            self._busy.add(key)
            path = key[1]
            if not path and (holder := self._source.holders.get(volume)):
                self._busy.add(holder[:2])
                volume, path = holder[:2]

    def _walk(self, folder: FileNode) -> None:
        source = self._source
        for node in self._unlisted(folder):
            if node in source.used:
                continue
            if node[:2] in self._busy:
                if is_place(node) and node not in source.explained:
                    self._walk(source.enter(node))
                elif is_place(node):
                    source.ledger.leave(source.url(node), source.explained[node])
            elif source.is_excluded(node):
                self._count(node, EXCLUDED)
            elif reason := source.why_hidden(node):
                self._count(node, reason)
            elif node in source.explained:
                source.ledger.leave(source.url(node), source.explained[node])
            elif is_place(node):
                self._count(node, self._of_place(node))
            elif is_image(node):
                self._count(node, "not listed, nor in a class's split")
            elif is_sidecar(source, node):
                self._count(node, "it goes with an image of the same name")
            else:
                self._count(node, self._of_list(node) or self._of_file(node))

    def _unlisted(self, folder: FileNode) -> Iterator[FileNode]:
        """With those that data.exclude hides."""
        query = "SELECT 1 FROM samples WHERE volume = ? AND path = ?"
        for node in Catalog.children(self._source, folder):
            if not self._database.execute(query, [node.volume, to_bytes(node.path)]).fetchone():
                yield node

    def _count(self, node: FileNode, reason: str) -> None:
        kind = reason, "folder" if node.is_folder else "file"
        self._counts[kind] += 1
        if self._counts[kind] <= _MOST_NAMED:
            self._examples.setdefault(kind, []).append(node)

    def _of_split(self, split: str) -> str:
        """Why that split is not read, if there is a reason."""
        source = self._source
        if split == "train" and source.validation_only:
            return "only validation images are read"
        key = "train_split" if split == "train" else "val_split"
        if split and (getattr(source.settings, key) or source.is_one_split):
            return f"data.{'train_split' if source.is_one_split else key} names another"
        if split == "test" and self._has_validation:
            return "a test split is kept unseen where there is a validation split"
        return ""

    def _of_place(self, node: FileNode) -> str:
        source = self._source
        split = split_named(node.name)
        if reason := self._of_split(split):
            return reason
        if is_archive(node):
            if split == "val" and not self._has_validation:
                raise self._refusal(node, "a split")
            return "an archive beside the files that are read"
        if not holds_images(source, node):
            for file in in_list_folders(source, [node]):
                self._of_list(file)
            return "it has no images"
        inner = {stem(each).casefold() for each in class_places(source, node)}
        has_classes = len(inner & self._classes) > 1
        if not has_classes and (split == "test" or is_unlabelled(node)):
            return "it has no labels"
        is_companion = not _COMPANIONS.isdisjoint(words(node.name))
        may_validate = has_classes and not (self._has_validation or source.settings.train_split)
        if (split or may_validate) and not is_companion:
            raise self._refusal(node, "a split")
        return "its images are in no split and no list"

    def _of_file(self, node: FileNode) -> str:
        if is_class_file(node) or is_list_of_labels(node):
            return "the classes have their names from elsewhere (see data.classes_file)"
        return self._of_split(split_named(node.name)) or "neither an image nor a list of labels"

    def _of_list(self, node: FileNode) -> str:
        """Why it is not used, if it lists labels."""
        source = self._source
        split = split_named(node.name)
        if not node.name.lower().endswith(_DATA) or is_class_file(node):
            return ""
        if "labels_file" in source.named or source.settings.format != "auto":
            return "the settings say where the labels are" if may_be_table(node) else ""
        if reason := self._of_split(split):
            return reason
        folder = folder_of(node)
        if folder.name.lower() in LIST_FOLDERS:
            folder = folder_of(folder)
        tables = Tables(source, folder, [n for n in source.children(folder) if n.is_folder])
        if table := self._table(tables, node):
            if split == "test" and lacks_label(source, table.columns):
                return "it has no labels"
            return self._compare(tables, table)
        is_plain = all(split_named(word) or word in _LABEL_WORDS for word in words(node.name)[:-1])
        if self._kind == TABLES and split in ("train", "val") and is_plain and may_be_table(node):
            raise self._refusal(node, f"the {split} list. It gives no image here a label")
        is_split = split or "split" in words(node.name)
        lacks_split = not (self._has_validation or source.is_one_split)
        if lacks_split and (split == "val" or (is_split and self._kind == ONE_SET)):
            raise self._refusal(node, "a split")
        return ""

    def _table(self, tables: Tables, node: FileNode) -> LabelTable | None:
        if not may_be_table(node) or self._lists_opened == MOST_LISTS:
            return None
        self._lists_opened += 1
        try:
            table = tables.found(node) or tables.declared(node)
        except InputError:  # Any text may lie here, in any encoding.
            return None
        if table is None or not table.columns.is_labelled:
            return None
        is_called_so = split_named(node.name) or not _LABEL_WORDS.isdisjoint(words(node.name))
        return table if is_called_so or table.columns.has_label_heading else None

    def _compare(self, tables: Tables, table: LabelTable) -> str:
        """It agrees if it groups the images as their classes do, whatever it calls those."""
        node = table.node
        split = split_named(table.node.name)
        classes: dict[str, str] = {}
        labels: dict[str, str] = {}
        unused = 0
        for line, label, own_split, image in self._rows(tables, table):
            query = "SELECT class FROM samples WHERE volume = ? AND path = ? AND problem = ''"
            row = self._database.execute(query, [image.volume, to_bytes(image.path)]).fetchone()
            if row is None:
                unused += 1
                continue
            name = row[0].casefold()
            if classes.setdefault(label, name) != name or labels.setdefault(name, label) != label:
                raise self._refusal(node, f"a list of labels, which disagrees on line {line}")
            is_held_out = split_named(own_split or split) in ("val", "test")
            if is_held_out and not (self._has_validation or self._source.is_one_split):
                raise self._refusal(node, "a split")
        if unused and not classes and not self._source.validation_only:
            raise self._refusal(node, "a list of labels")
        return "it agrees with the labels in use" if classes else "it lists no image that is read"

    def _rows(self, tables: Tables, table: LabelTable) -> Iterator[tuple[int, str, str, FileNode]]:
        """The line, label, split and image of those that name one."""
        node, columns = table
        rows = read_rows(self._source, node)
        paths = tables.paths(node, split_named(node.name))
        for line, cells in rows.rows():
            if line >= columns.first_line and len(cells) >= columns.width and cells[columns.path]:
                label = columns.label_in(cells, rows.where(line)) if cells != columns.header else ""
                if label and "://" not in cells[columns.path]:
                    sample = paths.sample("", cells[columns.path], label, "")
                    split = "" if columns.split is None else cells[columns.split]
                    if not sample.problem:
                        yield line, label.casefold(), split, sample.node

    def _refusal(self, node: FileNode, kind: str) -> InputError:
        return InputError(
            f"{self._source.url(node)} would not be used, but it looks like {kind}. {SAY_OUTRIGHT}"
        )
