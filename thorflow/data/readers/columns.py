"""Which columns of a table have the images, their labels and their splits."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from thorflow.data.delimited import Cells
from thorflow.data.sources.patterns import parts_of
from thorflow.data.sources.rows import Rows
from thorflow.data.sources.samples import IMAGE_SUFFIXES, MARKED_APART
from thorflow.data.sources.source import Source
from thorflow.data.sources.text import TITLE_LINES, is_comment, is_sum, whole_number
from thorflow.errors import InputError

# In order of preference, in lower case and without spaces or punctuation.
PATH = (
    "path", "filepath", "imagepath", "imgpath", "filepaths", "filename", "file", "imagefile",
    "imagename", "image", "img", "url", "imageurl", "imageid", "id",
)  # fmt: skip
_LABEL = (
    "classname", "labelname", "label", "labels", "class", "category", "target", "classid",
    "labelid",
)  # fmt: skip
ANY_LABEL = (*_LABEL, "finelabel", "species", "breed", "diagnosis", "dx")
SPLIT = ("split", "set", "subset", "dataset", "partition")


@dataclass(frozen=True)
class LabelColumns:
    first_line: int
    """Of the header, or without one of the data."""
    header: list[str] | None
    width: int
    path: int
    label: int | None = None
    split: int | None = None
    one_hot: tuple[int, ...] = ()
    """A column for each class, with 1 for its images."""
    group: int | None = None

    @property
    def names(self) -> list[str]:
        return self.header or [f"column {place + 1}" for place in range(self.width)]

    @property
    def is_labelled(self) -> bool:
        """In a list of bare paths, the class is the image's folder."""
        return self.label is not None or bool(self.one_hot) or self.width == 1

    @property
    def has_label_heading(self) -> bool:
        return self.label is not None and heading(self.names[self.label]) in ANY_LABEL

    def label_in(self, cells: Sequence[str], where: str) -> str:
        if self.label is not None:
            return cells[self.label]
        if not self.one_hot:
            return "".join(parts_of(cells[self.path])[-2:-1])
        flags = {self.names[place]: _flag(cells[place]) for place in self.one_hot}
        if odd := [name for name, flag in flags.items() if flag is None]:
            raise InputError(f"{where}: the column {odd[0]} must have 0 or 1.")
        # Roboflow gives images without a class a column of their own.
        marked = [name for name, flag in flags.items() if flag and name.lower() != "unlabeled"]
        return MARKED_APART.join(marked)

    def describe(self) -> str:
        if self.one_hot:
            return "a column for each class"
        if self.label is None:
            return "the images' folders"
        return f"the column {self.names[self.label]}" if self.header else self.names[self.label]


def heading(cell: str) -> str:
    return re.sub("[^a-z]", "", cell.lower())


def place_of(source: Source, key: str, cells: Sequence[str], usual: Sequence[str]) -> int | None:
    """Of the column that the setting `key` names, or without it of one with a usual name."""
    if name := getattr(source.settings, key, None):
        heads = [cell.casefold() for cell in cells]
        usual = [name.strip().casefold()]
    else:
        heads = list(map(heading, cells))
    return next((heads.index(each) for each in usual if each in heads), None)


def declared_columns(source: Source, table: Rows) -> LabelColumns | None:
    """Where the header names them, or there are just two of which one has file names."""
    is_set = source.settings.path_column or source.settings.label_column
    first_image = 0
    for line, cells in table.top(TITLE_LINES):
        path = place_of(source, "path_column", cells, PATH)
        label = place_of(source, "label_column", cells, _LABEL)
        if path is not None and label is not None:
            split = place_of(source, "", cells, SPLIT)
            group = place_of(source, "group_by", cells, ())
            return LabelColumns(line, cells, len(cells), path, label, split, group=group)
        used = [place for place, cell in enumerate(cells) if cell]
        images = [place for place in used if _is_file_name(cells[place])]
        if len(used) == len(images) == 1:  # A row that lacks its label is no title.
            first_image = first_image or line
        if len(used) == 2 and len(images) == 1 and not is_set:
            return LabelColumns(
                first_image or line, None, len(cells), images[0], sum(used) - images[0]
            )
    return None


def found_columns(
    source: Source, table: Rows, exists: Callable[[str], bool]
) -> LabelColumns | None:
    """By which column names images that are there. None if none does."""
    top = [row for row in table.top(2 * TITLE_LINES) if row[1] and not is_comment(row[1][0])]
    found = {cell for _, cells in top for cell in set(cells) if cell and exists(cell)}
    data = [row for row in top if any(cell in found or _is_file_name(cell) for cell in row[1])]
    if not found:
        return None
    above = top[: top.index(data[0])]
    columns = _shape(source, above, data)
    rows = [cells + [""] * columns.width for _, cells in data]
    named = [place for place in range(columns.width) if columns.names[place]]

    def fit(place: int) -> tuple[bool, int, bool]:
        hits = {cells[place] for cells in rows} & found
        return any(map(_is_file_name, hits)), len(hits), heading(columns.names[place]) in PATH

    path = place_of(source, "path_column", columns.names, ())
    if path is None and not source.settings.path_column:
        path = max(named, key=fit)
    if path is None or not fit(path)[1]:
        return None
    split = place_of(source, "", columns.names, SPLIT)
    group = place_of(source, "group_by", columns.names, ())
    columns = replace(columns, path=path, split=split, group=group)
    filled = [place for place in named if columns.header or any(row[place] for row in rows)]
    others = [place for place in filled if place not in (path, split, group)]
    if columns.width == 1:
        return columns if len(parts_of(rows[0][0])) > 1 else None
    label = place_of(source, "label_column", columns.names, ANY_LABEL)
    if label is not None or source.settings.label_column:
        return replace(columns, label=label)
    if len(others) == 1:
        return replace(columns, label=others[0])
    flags = [[_flag(cells[place]) for place in others] for cells in rows]
    # One odd row is an error with its line, and no reason to see another kind of table.
    if columns.header and 2 * sum(None not in row and any(row) for row in flags) > len(flags):
        return replace(columns, one_hot=tuple(others))
    return columns


def _shape(source: Source, above: list[Cells], data: list[Cells]) -> LabelColumns:
    """The header is the row above the data that has a usual name, or else the first as full."""
    filled = max(1, min(2, _filled(data[0][1])), _filled(data[0][1]) - 1)
    full = [row for row in above if _filled(row[1]) >= filled and not is_sum(row[1][0])]
    usual = [row for row in full if place_of(source, "path_column", row[1], PATH) is not None]
    if headers := usual or full:
        line, header = headers[0]
        return LabelColumns(line, header, len(header), 0)
    sizes = sorted(len(cells) for _, cells in data)
    return LabelColumns(data[0][0], None, sizes[len(sizes) // 2], 0)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _flag(cell: str) -> bool | None:
    number = {"": 0, "false": 0, "true": 1}.get(cell.lower(), whole_number(cell))
    return bool(number) if number in (0, 1) else None
