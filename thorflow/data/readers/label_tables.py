"""Tables and lists of paths and labels, with or without a header and a split column."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from thorflow.data.delimited import Cells
from thorflow.data.ledger import some
from thorflow.data.readers.class_names import ClassNames, is_class_file
from thorflow.data.readers.columns import LabelColumns, declared_columns, found_columns
from thorflow.data.readers.places import opened
from thorflow.data.sheet import place_in
from thorflow.data.sources.archives import is_place, stem
from thorflow.data.sources.paths import Paths
from thorflow.data.sources.rows import SHEETS, SUFFIXES, read_rows
from thorflow.data.sources.samples import (
    IMAGE_SUFFIXES,
    SPLIT_WORDS,
    Sample,
    spelling_key,
    split_named,
    words,
)
from thorflow.data.sources.source import Source, folder_of
from thorflow.data.sources.text import is_comment, is_sum
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_IMAGE_FOLDERS = ("images", "img", "imgs")
_NO_LABELS = {"submission", "samplesubmission", "readme", "license", "licence"}


class LabelTable(NamedTuple):
    node: FileNode
    columns: LabelColumns


def may_be_table(node: FileNode) -> bool:
    """Kaggle's sample submission looks like one, but its labels are made up."""
    named = node.name.lower().endswith(SUFFIXES) and _NO_LABELS.isdisjoint(words(node.name))
    return named and not (node.is_folder or is_class_file(node))


class Tables:
    """Reads those whose images are in `folder`, or in one of the places `beside` them."""

    def __init__(self, source: Source, folder: FileNode, beside: Sequence[FileNode]) -> None:
        self._source = source
        self._folder = folder
        self._places = list(filter(is_place, beside))
        splits = {SPLIT_WORDS.get(stem(node).lower()) for node in self._places}
        self._has_split_folders = "train" in splits and bool(splits & {"val", "test"})

    def declared(self, node: FileNode) -> LabelTable | None:
        if not node.name.lower().endswith(SHEETS):
            return None
        columns = declared_columns(self._source, read_rows(self._source, node))
        return LabelTable(node, columns) if columns else None

    def found(self, node: FileNode) -> LabelTable | None:
        paths = self.paths(node, split_named(node.name))
        rows = read_rows(self._source, node)
        columns = found_columns(self._source, rows, paths.has_image)
        return LabelTable(node, columns) if columns else None

    def paths(self, table: FileNode, split: str) -> Paths:
        """The images often lie in a folder that the table does not mention."""
        splits = [split or "train"]
        if not split_named(table.name):
            splits.append("train" if split else "val")
        near = [node for node in self._places if stem(node).lower() in _IMAGE_FOLDERS]
        own = [node for each in splits for node in self._places if split_named(node.name) == each]
        near = [node for node in self._places if node in near or node in own[:1]] + own[1:]
        bases = [folder_of(table), self._folder, *map(self._source.enter, near)]
        bases += [opened(self._source, node) for node in near]
        # Another split's folder may have other images of the same names.
        strangers = {"train", "val", "test"} if own else {"test"}
        spare = [n for n in self._places if n not in near and split_named(n.name) not in strangers]
        return Paths(self._source, list(dict.fromkeys(bases)), spare)

    def samples(self, table: LabelTable, split: str, classes: ClassNames) -> Iterator[Sample]:
        """`split` is that of the file."""
        source = self._source
        (node, columns) = table
        url = source.url(node)
        take(source, table)
        paths_of = functools.cache(functools.partial(self.paths, node))
        spellings: dict[str, str] = {}
        for line, cells in _data_rows(source, table, paths_of(split)):
            where = place_in(url, line)
            if any(cells[columns.width :]):
                raise InputError(
                    f"{where} has more than {columns.width} cells. An image has one label, and a "
                    "cell that holds a separator needs quotes."
                )
            if not cells[columns.path]:
                raise InputError(f"{where} has no path.")
            own = split if columns.split is None else self._split(cells[columns.split], where)
            label = columns.label_in(cells, where)
            label = classes.of(label, where) if columns.label is not None else classes.named(label)
            if (other := spellings.setdefault(spelling_key(label), label)) != label:
                raise InputError(
                    f"{where}: the class {label} was spelled {other} before. Use one spelling."
                )
            listed = f"{source.shown(node)}, line {line}"
            sample = paths_of(own).sample(own, cells[columns.path], label, listed)
            if columns.group is not None:
                sample = sample._replace(group=cells[columns.group])
            yield sample if own else sample._replace(split=self._split_folder(sample.node))

    def _split(self, cell: str, where: str) -> str:
        if self._source.is_one_split:
            return ""
        if split := self._source.split_called(cell):
            return split
        raise InputError(
            f"{where}: the split is {cell!r}, not train, val or test. Set data.train_split and "
            "data.val_split to the values that mark them."
        )

    def _split_folder(self, image: FileNode) -> str:
        """A table that says nothing of splits leaves them to the folders train/ and val/."""
        if not self._has_split_folders or self._source.is_one_split:
            return ""
        first = self._source.parts(image)[len(self._source.parts(self._folder)) :][:1]
        word = "".join(first).lower().partition(".")[0]
        return self._source.split_called(word) if word in SPLIT_WORDS else ""


def take(source: Source, table: LabelTable) -> None:
    """Says that its labels are used, or why they can't be."""
    node, columns = table
    if not columns.is_labelled:
        wanted = source.settings.label_column
        problem = f"has no column {wanted}" if wanted else "does not say which column is the label"
        names = some([name for name in columns.names if name], 20)
        raise InputError(f"{source.url(node)} {problem}. Set data.label_column to one of: {names}.")
    source.used.add(node)
    if columns.label is not None:
        source.label_headings[columns.names[columns.label]] = columns.names
    source.named |= {"path_column": [], "label_column": []}
    splits = "" if columns.split is None else f", and splits from {columns.names[columns.split]}"
    source.ledger.decide(f"In {source.shown(node)}, labels come from {columns.describe()}{splits}.")


def _data_rows(source: Source, table: LabelTable, paths: Paths) -> Iterator[Cells]:
    """Filled with empty cells to the table's width. The other rows are counted."""
    sheet = read_rows(source, table.node)
    columns = table.columns
    labels: set[str] = set()
    doubtful: list[Cells] = []
    header = [cell.casefold() for cell in columns.header or () if cell]
    for line, cells in sheet.rows():
        cells += [""] * (columns.width - len(cells))
        path = cells[columns.path]
        reason = ""
        if not any(cells):
            reason = "empty"
        elif line < columns.first_line:
            reason = "title"
        elif header and [cell.casefold() for cell in cells if cell] == header:
            if line == columns.first_line:
                continue
            reason = "repeated header"
        elif is_comment(cells[0]) or is_sum(cells[0]) or is_sum(path):
            # A file or a class may be called Total, or # 1 plan.
            exists = bool(path) and paths.sample("", path, "any", "").problem == ""
            if not is_comment(cells[0]):
                reason = "" if exists or path.lower().endswith(IMAGE_SUFFIXES) else "totals"
            elif exists and columns.label == 0:
                doubtful.append((line, cells))
                continue
            elif not (exists and columns.path == 0):
                reason = "comment"
        if reason:
            source.ledger.leave_row(sheet.url, line, reason)
        else:
            labels.add(cells[0] if columns.label == 0 else "")
            yield line, cells
    for line, cells in doubtful:
        if cells[0].removeprefix("# ") in labels:  # another class's row, commented out
            source.ledger.leave_row(sheet.url, line, "comment")
        else:
            yield line, cells
