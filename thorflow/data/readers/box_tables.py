"""A table with a row for each box. A row with only an image's name says that it has none."""

import math
import re
from collections.abc import Iterator

from thorflow.data.readers.annotations import (
    Annotation,
    Box,
    Kind,
    box_reader,
    is_true,
    number,
    recorded_size,
)
from thorflow.data.sheet import Sheet
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.text import TITLE_LINES, is_comment, is_sum, read_sheet
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_ENDINGS = (".csv", ".tsv", ".parquet")
# Without spaces and marks, and the likeliest first.
_HEADINGS = {
    "image": ("filename", "imagepath", "imagename", "file", "filepath", "path", "image", "imageid"),
    "class": ("class", "classname", "label", "labelname", "category", "name"),
    "xmin": ("xmin", "x1", "left", "bboxx"),
    "ymin": ("ymin", "y1", "top", "bboxy"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "across": ("bboxwidth", "boxwidth", "bboxw"),
    "down": ("bboxheight", "boxheight", "bboxh"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "split": ("split", "set", "subset"),
    "difficult": ("difficult",),
    "crowd": ("iscrowd", "crowd"),
}
_NUMBERS = ("xmin", "ymin", "xmax", "ymax", "across", "down")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]?,[0-9]{3}")

Row = dict[str, str]


def is_present(tree: FileIndex) -> bool:
    return any(_header(tree, read_sheet(tree.source, file)) for file in tree.label_files(*_ENDINGS))


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in tree.label_files(*_ENDINGS):
        sheet = read_sheet(tree.source, file)
        if header := _header(tree, sheet):
            yield from _annotations(tree, file, sheet, _rows(tree, sheet, *header))
        else:
            tree.source.ledger.leave(
                sheet.url, "it lacks one of filename, class, xmin, ymin, xmax and ymax"
            )


def _header(tree: FileIndex, sheet: Sheet) -> tuple[int, dict[str, int]] | None:
    """Its line, and each known column's place."""
    settings = tree.source.settings
    wanted = dict(_HEADINGS)
    for key, given in (("image", settings.path_column), ("class", settings.label_column)):
        wanted[key] = (_heading(given),) if given else wanted[key]
    for line, cells in sheet.top(TITLE_LINES):
        headings = list(map(_heading, cells))
        present = {
            key: [name for name in names if name in headings] for key, names in wanted.items()
        }
        used = {key: names[0] for key, names in present.items() if names}
        has_ends = {"xmax", "ymax"} <= used.keys() or {"across", "down"} <= used.keys()
        if has_ends and {"image", "class", "xmin", "ymin"} <= used.keys():
            if twice := [name for name in used.values() if headings.count(name) > 1]:
                raise InputError(f"{sheet.where(line)} has two columns called {twice[0]}.")
            return line, {key: headings.index(name) for key, name in used.items()}
    return None


def _rows(
    tree: FileIndex, sheet: Sheet, header_line: int, places: dict[str, int]
) -> dict[int, Row]:
    rows = {}
    header: list[str] = []
    for line, cells in sheet.rows():
        row = {key: cells[place] if place < len(cells) else "" for key, place in places.items()}
        if line == header_line:
            header = cells
        elif not any(cells):
            continue
        elif line < header_line or cells == header or is_comment(cells[0]) or is_sum(cells[0]):
            tree.source.ledger.leave_row(sheet.url, line, "title, header, comment or totals")
        elif any(cells[len(header) :]):
            raise InputError(f"{sheet.where(line)} has more cells than the header.")
        else:
            rows[line] = row
    commas = {
        row[key]: line for line, row in rows.items() for key in _NUMBERS if "," in row.get(key, "")
    }
    if commas and all(map(_MAYBE_THOUSANDS.fullmatch, commas)):
        text, line = next(iter(commas.items()))
        raise InputError(
            f"{sheet.where(line)}: the comma in {text} may mark decimals or thousands. "
            "Save it without one."
        )
    return rows


def _annotations(
    tree: FileIndex, file: FileNode, sheet: Sheet, rows: dict[int, Row]
) -> list[Annotation]:
    found: dict[str, Annotation | None] = {}
    for line, row in rows.items():
        if row["image"] not in found:
            image = tree.image(row["image"], file, sheet.where(line))
            size = recorded_size(row.get("width"), row.get("height"))
            found[row["image"]] = image and Annotation(image, file, size=size)
        if annotation := found[row["image"]]:
            annotation.splits |= {row["split"]} if row.get("split") else set()
            if row["class"] or any(row.get(key) for key in _NUMBERS):
                annotation.boxes.append(_box(row, sheet.where(line)))
    annotations = [each for each in found.values() if each]
    corners = [
        c for each in annotations for box in each.boxes for c in box.corners if not math.isnan(c)
    ]
    if corners and max(corners) < 1.5:
        tree.source.ledger.decide(f"The numbers in {file.name} are shares of the width and height.")
        for annotation in annotations:
            annotation.in_shares = True
    return annotations


def _box(row: Row, where: str) -> Box:
    left, top, right, bottom, across, down = (number(row.get(key)) for key in _NUMBERS)
    if "xmax" not in row or "ymax" not in row:
        right, bottom = left + across, top + down
    kind = Kind.DIFFICULT if is_true(row.get("difficult")) else Kind.PLAIN
    return Box(
        row["class"],
        (left, top, right, bottom),
        where,
        Kind.CROWD if is_true(row.get("crowd")) else kind,
    )


def _heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


READERS = (box_reader("table", "a table", is_present, read, doubt=5),)
