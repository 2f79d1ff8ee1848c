"""A CSV or TSV of paths and labels, with or without a header and a split column."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from thorflow.data.sources.archives import is_archive, stem
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.classes import ClassNames, find_class_names, is_class_file
from thorflow.data.sources.paths import Paths
from thorflow.data.sources.samples import IMAGE_SUFFIXES, SPLIT_WORDS, Layout, Sample, split_in
from thorflow.data.sources.text import TITLE_LINES, is_sum, read_lines
from thorflow.data.sources.volumes import Node
from thorflow.errors import InputError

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
    separator: str
    first_row: int
    width: int
    path: int
    label: int
    split: int | None = None


def is_table(node: Node) -> bool:
    named = node.name.lower().endswith((".csv", ".tsv"))
    return named and not (node.is_folder or is_class_file(node))


def find_columns(catalog: Catalog, node: Node) -> Columns | None:
    top = list(itertools.islice(read_lines(catalog, node), TITLE_LINES))
    readings = [(mark, list(_rows(iter(top), mark, catalog.url(node)))) for mark in ",;\t|"]
    for index in range(TITLE_LINES):
        for mark, rows in readings:
            cells = rows[index][1] if index < len(rows) else []
            heads = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
            path, label, split = (
                next((heads.index(name) for name in names if name in heads), None)
                for names in (_PATH, _LABEL, _SPLIT)
            )
            if path is not None and label is not None:
                return Columns(mark, index + 1, len(cells), path, label, split)
            used = [place for place, cell in enumerate(cells) if cell]
            images = [place for place in used if cells[place].lower().endswith(IMAGE_SUFFIXES)]
            if len(used) == 2 and len(images) == 1:
                return Columns(mark, index, len(cells), images[0], sum(used) - images[0])
    return None


def read_tables(
    catalog: Catalog, folder: Node, tables: Sequence[Node], beside: Sequence[Node]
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


def _samples(catalog: Catalog, node: Node, paths: Paths, classes: ClassNames) -> Iterator[Sample]:
    url, columns = catalog.url(node), find_columns(catalog, node)
    if columns is None:
        raise InputError(f"{url} needs a header with a column `path` and a column `label`.")
    rows, spellings = _rows(read_lines(catalog, node), columns.separator, url), dict[str, str]()
    header = list(itertools.islice(rows, columns.first_row))[-1:]
    for number, cells in rows:
        where = f"{url}, line {number}"
        if not any(cells) or cells[0].startswith("# ") or any(cells == row for _, row in header):
            continue
        if any(map(is_sum, cells[columns.path : columns.path + 1])):
            continue
        if any(cells[columns.width :]):
            raise InputError(
                f"{where} has more than {columns.width} cells. Quote any that hold a separator."
            )
        cells += [""] * columns.width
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
        yield paths.sample(split, cells[columns.path], label, f"{node.name}, line {number}")


def _rows(lines: Iterator[str], separator: str, url: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip().strip("\x1a") for cell in cells]
    except csv.Error as error:
        raise InputError(
            f"{url}, line {reader.line_num}: {error}. Is a quote left open?"
        ) from error
