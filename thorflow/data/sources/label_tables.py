"""A CSV, TSV or Parquet table of paths and labels, with or without a header and a split column."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from thorflow.data.left_out import LeftOut, log_skipped
from thorflow.data.sheet import Cells, Sheet
from thorflow.data.sources.archives import is_archive, stem
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.classes import ClassNames, find_class_names, is_class_file
from thorflow.data.sources.paths import Paths
from thorflow.data.sources.samples import IMAGE_SUFFIXES, SPLIT_WORDS, Layout, Sample, split_in
from thorflow.data.sources.text import TITLE_LINES, is_comment, is_sum, read_sheet
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

SUFFIXES = (".csv", ".tsv", ".parquet")
# In order of preference, in lower case and without spaces or punctuation.
_PATH = (
    "path", "filepath", "imagepath", "imgpath", "filepaths", "filename", "file", "imagefile",
    "imagename", "image", "img", "url", "imageurl", "imageid", "id",
)  # fmt: skip
_LABEL = (
    "classname", "labelname", "label", "labels", "class", "category", "target", "classid",
    "labelid",
)  # fmt: skip
_SPLIT = ("split", "set", "subset", "dataset", "partition")


@dataclass(frozen=True)
class Columns:
    first_line: int
    """Of the header, or without one of the data."""
    header: list[str] | None
    width: int
    path: int
    label: int
    split: int | None = None


def is_table(node: FileNode) -> bool:
    named = node.name.lower().endswith(SUFFIXES)
    return named and not (node.is_folder or is_class_file(node))


def find_columns(catalog: Catalog, node: FileNode) -> Columns | None:
    return _columns(read_sheet(catalog, node))


def _columns(sheet: Sheet) -> Columns | None:
    for line, cells in sheet.top(TITLE_LINES):
        heads = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
        path, label, split = (
            next((heads.index(name) for name in names if name in heads), None)
            for names in (_PATH, _LABEL, _SPLIT)
        )
        if path is not None and label is not None:
            return Columns(line, cells, len(cells), path, label, split)
        used = [place for place, cell in enumerate(cells) if cell]
        images = [place for place in used if cells[place].lower().endswith(IMAGE_SUFFIXES)]
        if len(used) == 2 and len(images) == 1:
            return Columns(line, None, len(cells), images[0], sum(used) - images[0])
    return None


def read_tables(
    catalog: Catalog, folder: FileNode, tables: Sequence[FileNode], beside: Sequence[FileNode]
) -> Layout:
    classes = find_class_names(catalog, beside)

    def samples() -> Iterator[Sample]:
        for table in tables:
            # The images often lie in a folder that the table does not mention.
            named = [stem(node).lower() for node in beside]
            near = [
                catalog.enter(node)
                for node, name in zip(beside, named, strict=True)
                if (node.is_folder or is_archive(node))
                and (
                    name in ("images", "img", "imgs")
                    or split_in(name) == (split_in(table.name) or "train")
                )
            ]
            yield from _samples(catalog, table, Paths(catalog, [folder, *near]), classes)

    return Layout("a table of paths and labels", samples(), classes.names)


def _samples(
    catalog: Catalog, node: FileNode, paths: Paths, classes: ClassNames
) -> Iterator[Sample]:
    sheet = read_sheet(catalog, node)
    columns = _columns(sheet)
    if columns is None:
        raise InputError(f"{sheet.url} needs a header with a column `path` and a column `label`.")
    spellings: dict[str, str] = {}
    for line, cells in _data_rows(sheet, columns, paths):
        where = sheet.where(line)
        if any(cells[columns.width :]):
            raise InputError(
                f"{where} has more than {columns.width} cells. Quote any that hold a separator."
            )
        if not cells[columns.path]:
            raise InputError(f"{where} has no path.")
        split = split_in(node.name)
        if columns.split is not None:
            split = SPLIT_WORDS.get(cells[columns.split].lower(), "")
            if not split:
                raise InputError(
                    f"{where}: the split is {cells[columns.split]!r}, not train, val or test."
                )
        label = classes.of(cells[columns.label], where)
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise InputError(
                f"{where}: the class {label} was spelled {other} before. Use one spelling."
            )
        yield paths.sample(split, cells[columns.path], label, f"{node.name}, line {line}")


def _data_rows(sheet: Sheet, columns: Columns, paths: Paths) -> Iterator[Cells]:
    """Filled with empty cells to the table's width. The other rows are counted in the log."""
    left_out = LeftOut()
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
            left_out.add(sheet.url, line, reason)
        else:
            labels.add(cells[columns.label])
            yield line, cells
    for line, cells in doubtful:
        if cells[0].removeprefix("# ") in labels:  # another class's row, commented out
            left_out.add(sheet.url, line, "comment")
        else:
            yield line, cells
    log_skipped(left_out.skipped())
