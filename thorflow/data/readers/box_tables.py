"""A table with a row for each box. A row with only an image's name says that it has none."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from thorflow.data.readers.annotations import (
    Annotation,
    Box,
    Kind,
    annotated,
    box_reader,
    is_true,
    number,
    recorded_size,
)
from thorflow.data.readers.box_columns import FORMS, BoxColumns, box_columns, heading
from thorflow.data.readers.class_lists import ClassLists
from thorflow.data.readers.class_names import is_gap
from thorflow.data.readers.label_tables import may_be_table
from thorflow.data.readers.shapes import Corners, from_centre, from_corner
from thorflow.data.sheet import Sheet
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.rows import SHEETS
from thorflow.data.sources.source import Source
from thorflow.data.sources.text import is_comment, is_sum, read_sheet, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]?,[0-9]{3}")
_MOST_SHARE = 1.5
_ROUNDING = 0.01
_ONE_CLASS = "object"

Row = dict[str, str]


def _tables(tree: FileIndex) -> Iterator[tuple[FileNode, Sheet, BoxColumns]]:
    for file in tree.label_files(*SHEETS):
        if tree.named or may_be_table(file):
            sheet = read_sheet(tree.source, file)
            if columns := box_columns(sheet, tree.source.settings):
                yield file, sheet, columns


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file, sheet, columns in _tables(tree):
        tree.source.used.add(file)
        yield from _annotations(tree, file, sheet, columns)


def _annotations(
    tree: FileIndex, file: FileNode, sheet: Sheet, columns: BoxColumns
) -> Iterator[Annotation]:
    source = tree.source
    rows = dict(_rows(source, sheet, columns))
    _refuse_doubtful_commas(sheet, rows, columns)
    numbers = {
        line: _numbers(row, columns)
        for line, row in rows.items()
        if row.get("class") or any(row[key].strip("[] ") for key in columns.form)
    }
    sound = np.array([each for each in numbers.values() if not math.isnan(sum(each))])
    in_shares = bool(sound.size and sound.max() < _MOST_SHARE)
    if in_shares:
        source.ledger.decide(f"The numbers in {file.name} are shares of the width and height.")
    to_corners = _meaning(source, sheet, columns, sound.reshape(-1, 4), in_shares)
    name_of = _naming(tree, file, [rows[line].get("class") for line in numbers])
    by_image = defaultdict(list)
    for line, row in rows.items():
        by_image[row["image"]].append(line)
    for written, lines in by_image.items():
        own = [rows[line] for line in lines]
        boxes = [
            Box(name_of(row, at := sheet.where(line)), to_corners(*numbers[line]), at, _kind(row))
            for line, row in zip(lines, own, strict=True)
            if line in numbers
        ]
        yield from annotated(
            tree,
            written,
            file,
            sheet.where(lines[0]),
            boxes=boxes,
            in_shares=in_shares,
            size=recorded_size(own[0].get("width"), own[0].get("height")),
            splits=tuple({row.get("split", "") for row in own} - {"", "UNASSIGNED"}),
        )


def _rows(source: Source, sheet: Sheet, columns: BoxColumns) -> Iterator[tuple[int, Row]]:
    header: list[str] = []
    width = sheet.width
    for line, cells in sheet.rows():
        padded = cells + [""] * width
        row = {key: padded[place] for key, place in columns.places.items()}
        is_note = (is_comment(cells[0]) or is_sum(cells[0])) and not _may_be_named(columns, row)
        if line == columns.first_line and columns.has_header:
            header = list(map(heading, cells))
            width = len(cells)
        elif not any(cells):
            continue
        elif line < columns.first_line or list(map(heading, cells)) == header or is_note:
            source.ledger.leave_row(sheet.url, line, "title, header, comment or totals")
        elif any(cells[width:]):
            raise InputError(
                f"{sheet.where(line)} has more than {width} cells. Quote any that hold a separator."
            )
        else:
            gaps = {key: "" for key in (*columns.form, "class") if is_gap(row.get(key, ""))}
            has_box = any(row[key] and key not in gaps for key in columns.form)
            yield line, row if has_box else row | gaps


def _may_be_named(columns: BoxColumns, row: Row) -> bool:
    """A class may be called Total."""
    return columns.places.get("class") == 0 and is_sum(row["class"]) and bool(row["image"])


def _refuse_doubtful_commas(sheet: Sheet, rows: dict[int, Row], columns: BoxColumns) -> None:
    commas = {row[k]: line for line, row in rows.items() for k in columns.form if "," in row[k]}
    if commas and all(map(_MAYBE_THOUSANDS.fullmatch, commas)):
        text, line = next(iter(commas.items()))
        raise InputError(
            f"{sheet.where(line)}: the comma in {text} may mark decimals or thousands. "
            "Save it without one."
        )


def _numbers(row: Row, columns: BoxColumns) -> Corners:
    cells = [row[key] for key in columns.form]
    if len(cells) == 1:
        cells = re.split(r"[,;\s]+", cells[0].strip("[]() "))
    return tuple(map(number, cells)) if len(cells) == 4 else (math.nan,) * 4


def _meaning(
    source: Source, sheet: Sheet, columns: BoxColumns, numbers: np.ndarray, in_shares: bool
) -> Callable[..., Corners]:
    """From a row's four numbers to its corners. Where no heading says, the numbers must."""
    starts, rest = np.hsplit(numbers, 2)
    may_be_corners = (rest > starts).all(1)
    ask = "Give it the headings xmin, ymin, xmax and ymax, or xmin or xcenter with w and h."
    if not columns.has_header:
        order = ", ".join(key for key in columns.places if key != "-")
        source.ledger.decide(f"{sheet.url} has no header. It is read as: {order}.")
    if columns.form == FORMS[0]:
        if not columns.has_header and np.mean(may_be_corners) < 0.9:
            raise InputError(f"{sheet.url} has no header, and its numbers are no corners. {ask}")
        return lambda *corners: corners
    if columns.form == ("bbox",):
        if may_be_corners.all():
            raise InputError(f"In {sheet.url}, a bbox may end in a corner or in a size. {ask}")
        source.ledger.decide(f"In {sheet.url}, a bbox is left, top, width and height.")
    is_centred = "xcentre" in columns.form
    if "x" in columns.form:
        fits_as_corner = (starts + rest <= 1 + _ROUNDING).all()
        fits_as_centre = (np.abs(starts - 0.5) + rest / 2 <= 0.5 + _ROUNDING).all()
        if in_shares and fits_as_corner == fits_as_centre:
            raise InputError(f"In {sheet.url}, x and y may be a box's corner or centre. {ask}")
        is_centred = in_shares and bool(fits_as_centre)
        point = "centre" if is_centred else "top left corner"
        source.ledger.decide(f"In {sheet.url}, x and y are a box's {point}.")
    return from_centre if is_centred else from_corner


def _naming(tree: FileIndex, file: FileNode, labels: list[str | None]) -> Callable[[Row, str], str]:
    if None in labels:
        tree.source.ledger.warn(
            f"{tree.source.shown(file)} has no column of classes, so each box is an {_ONE_CLASS}. "
            "data.label_column can name one."
        )
        return lambda row, where: _ONE_CLASS
    if labels and all(whole_number(label or "0") is not None for label in labels):
        classes = ClassLists(tree, {}).of(file)
        return lambda row, where: classes.name_of(row["class"], where)
    return lambda row, where: row["class"]


def _kind(row: Row) -> Kind:
    if is_true(row.get("crowd")):
        return Kind.CROWD
    return Kind.DIFFICULT if is_true(row.get("difficult")) else Kind.PLAIN


READERS = (box_reader("table", "a table", lambda tree: any(_tables(tree)), read, doubt=10),)
