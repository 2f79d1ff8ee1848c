"""Labels for a flat folder of images, in the files that ImageNet's validation set comes with."""

import io
import posixpath
from collections.abc import Iterator, Sequence

from thorflow.data.delimited import Cells
from thorflow.data.readers.class_names import ClassNames
from thorflow.data.readers.columns import ANY_LABEL, LabelColumns, found_columns, heading
from thorflow.data.readers.label_tables import LabelTable, may_be_table, take
from thorflow.data.readers.places import opened
from thorflow.data.sheet import Sheet
from thorflow.data.sources.archives import is_place
from thorflow.data.sources.samples import (
    IMAGE_SUFFIXES,
    Sample,
    class_name,
    is_image,
    split_named,
    words,
)
from thorflow.data.sources.source import OTHER, Source, folder_of
from thorflow.data.sources.text import is_comment, read_sheet, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError


class _NotTheseImages(InputError):
    """The file has no labels for this folder."""


def labels_files(source: Source, split: str, near: Sequence[FileNode]) -> list[FileNode]:
    """Those of `near` whose names say that they label that split."""
    return source.named.get("labels_file") or [
        file
        for file in near
        if may_be_table(file)
        and file.name.lower().endswith((".txt", ".csv", ".tsv", ".xlsx"))
        and "blacklist" not in file.name
        and (_split_of(source, file) == split or _is_for_any_split(file))
    ]


def flat_samples(
    source: Source,
    folder: FileNode,
    split: str,
    near: Sequence[FileNode],
    classes: ClassNames,
    training: Sequence[FileNode],
) -> Iterator[Sample] | None:
    """`near` are the files in and beside the folder. `classes` gives numbers their names.
    None if no file is meant to label it."""
    images = [node for node in source.children(folder) if is_image(node)]
    kits = [kit for kit in near if "devkit" in kit.name.lower()]
    near = [*near, *(node for kit in kits for node in _kit(source, kit))]
    errors = []
    for file in labels_files(source, split, near):
        is_shared = _split_of(source, file) != split and folder_of(file) != folder
        try:
            if is_shared and split != "train":
                _refuse_shared_names(source, file, folder, images, training)
            labels = _labels(source, file, folder, images, near, classes)
        except _NotTheseImages as error:
            # A test split's own file that only counts wrong is still meant as its labels.
            if split != "test" or not (is_shared or _lists_only_names(source, file, images)):
                errors.append(error)
            continue
        source.used |= {file, *kits}
        source.ledger.decide(f"{source.shown(file)} has the labels for {source.shown(folder)}.")
        groups = _groups(source, file, images) if source.settings.group_by else {}
        return _labelled(images, labels, groups, split, f"{file.name} has no label for it")
    if errors:
        raise InputError(str(errors[0]))
    return None


def _labelled(
    images: list[FileNode], labels: dict[str, str], groups: dict[str, str], split: str, problem: str
) -> Iterator[Sample]:
    for node in images:
        label = labels.get(_bare(node.name), "")
        yield Sample(split, node, label, "", "" if label else problem, groups.get(_bare(node.name)))


def _groups(source: Source, file: FileNode, images: list[FileNode]) -> dict[str, str]:
    sheet = read_sheet(source, file)
    known = {_bare(node.name) for node in images}
    columns = found_columns(source, sheet, lambda cell: _bare(cell) in known)
    if columns is None or columns.group is None:
        return {}
    rows = (cells + [""] * columns.width for _, cells in sheet.rows())
    return {_bare(cells[columns.path]): cells[columns.group] for cells in rows}


def _split_of(source: Source, file: FileNode) -> str:
    split = source.split_of(file)
    return split_named(file.name) if split == OTHER else split


def _is_for_any_split(file: FileNode) -> bool:
    return words(file.name)[:-1] == ["labels"]


def _refuse_shared_names(
    source: Source,
    file: FileNode,
    folder: FileNode,
    images: list[FileNode],
    training: Sequence[FileNode],
) -> None:
    """train/1.jpg and test/1.jpg are two images, and a row for 1.jpg is about the first."""
    for place in training:
        for node in images:
            if source.child(opened(source, place), node.name):
                raise _NotTheseImages(
                    f"{source.url(file)} can't label both {source.shown(place)} and "
                    f"{source.shown(folder)}, as each has a {node.name}. Give each its own file."
                )


def _lists_only_names(source: Source, file: FileNode, images: list[FileNode]) -> bool:
    known = {_bare(node.name) for node in images}
    return any(_bare(cell) in known for _, row in read_sheet(source, file).top(3) for cell in row)


def _labels(
    source: Source,
    file: FileNode,
    folder: FileNode,
    images: list[FileNode],
    near: Sequence[FileNode],
    classes: ClassNames,
) -> dict[str, str]:
    sheet = read_sheet(source, file)
    url = sheet.url
    known = {_bare(node.name) for node in images}
    columns = found_columns(source, sheet, lambda cell: _bare(cell) in known)
    if columns and _split_of(source, file) == "test" and lacks_label(source, columns):
        raise _NotTheseImages(f"{url} has no labels.")
    if columns and columns.width > 1 and not _has_label_second(source, sheet, columns):
        take(source, LabelTable(file, columns))
        if columns.one_hot:
            classes = ClassNames()
        return _labels_by_name(source, sheet, list(_pairs(sheet, columns, known)), known, classes)
    rows = [(line, _cells(cells, known)) for line, cells in sheet.rows() if any(cells)]
    if any(len(cells) > 1 and _bare(cells[0]) in known for _, cells in rows):
        return _labels_by_name(source, sheet, rows, known, classes)
    if any(is_image(FileNode(0, cells[0], 0)) for _, cells in rows):
        raise _NotTheseImages(f"{url} gives no image of {source.url(folder)} a label.")
    if len(rows) > len(images):  # Otherwise such a line is a class's name.
        for line, cells in rows:
            if is_comment(cells[0]):
                source.ledger.leave_row(url, line, "comment")
        rows = [(line, cells) for line, cells in rows if not is_comment(cells[0])]
    if len(rows) != len(images) or any(len(cells) > 1 for _, cells in rows):
        raise _NotTheseImages(
            f"{url} must have an image's name and its label on each line, or a label for each of "
            f"the {len(images)} images. It has {len(rows)} lines, and names none of them."
        )
    is_numbered = any(whole_number(cells[0]) is not None for _, cells in rows)
    if is_numbered and "classes_file" not in source.named:
        classes = _devkit_classes(source, file, near)
    return {
        _bare(node.name): classes.of(cells[0], f"{url}, line {number}")
        for node, (number, cells) in zip(images, rows, strict=True)
    }


def lacks_label(source: Source, columns: LabelColumns) -> bool:
    """Kaggle's test.csv has train.csv's other columns."""
    return any(
        label not in columns.names and set(columns.names) < set(header)
        for label, header in source.label_headings.items()
    )


def _has_label_second(source: Source, sheet: Sheet, columns: LabelColumns) -> bool:
    """Whether a row is just a name and then its label, whatever follows them."""
    if source.settings.path_column or source.settings.label_column or columns.group is not None:
        return False
    used = [place for place, name in enumerate(columns.names) if name]
    if columns.header is None or len(used) < 2:
        return True
    if columns.path != used[0] or columns.one_hot:
        return False
    if len(used) == 2:
        return True
    second = columns.names[used[1]]
    if heading(second) in ANY_LABEL:
        source.label_headings[second] = columns.names
        return True
    if columns.is_labelled:
        return False
    source.label_headings[second] = columns.names
    source.ledger.warn(
        f"{sheet.url} does not say which column is the label, so the second is taken: {second}. "
        "data.label_column can name another."
    )
    return True


def _pairs(sheet: Sheet, columns: LabelColumns, known: set[str]) -> Iterator[Cells]:
    for line, cells in sheet.rows():
        if line >= columns.first_line and any(cells):
            cells += [""] * (columns.width - len(cells))
            name = cells[columns.path]
            if _bare(name) not in known or is_comment(cells[0]):
                yield line, [name]
            elif any(cells[columns.width :]):
                yield line, cells
            else:
                yield line, [name, columns.label_in(cells, sheet.where(line))]


def _labels_by_name(
    source: Source, sheet: Sheet, rows: list[Cells], known: set[str], classes: ClassNames
) -> dict[str, str]:
    labels: dict[str, str] = {}
    lines: dict[str, int] = {}
    for line, cells in rows:
        name = _bare(cells[0])
        if len(cells) < 2 or name not in known:
            is_header = line == rows[0][0] and not is_image(FileNode(0, cells[0], 0))
            if not is_header:
                source.ledger.leave_row(sheet.url, line, "no image of this folder with a label")
            continue
        if len(cells) > max(sheet.width, 2):
            raise InputError(
                f"{sheet.where(line)} has more than {sheet.width} cells. "
                "Quote any that hold a separator."
            )
        label = _named(cells[1], classes, sheet.where(line))
        if labels.get(name, label) != label:
            raise InputError(
                f"{sheet.url} gives {cells[0]} two labels: {labels[name]} on line {lines[name]} "
                f"and {label} on line {line}. An image may have only one."
            )
        if name in lines:
            source.ledger.leave_row(sheet.url, lines[name], "a later row names the same image")
        labels[name] = label
        lines[name] = line
    return labels


def _named(label: str, classes: ClassNames, where: str) -> str:
    # Kaggle follows ImageNet's label with boxes.
    first = label.partition(" ")[0]
    label = first if first in classes.names and label not in classes.names else label
    return class_name(label) if label in classes.names else classes.of(label, where)


def _devkit_classes(source: Source, file: FileNode, near: Sequence[FileNode]) -> ClassNames:
    """The ground truth's numbers start at 1, and are not in the order of the classes' names."""
    from scipy.io import loadmat

    meta = next((node for node in near if node.name == "meta.mat"), None)
    if meta is None:
        raise InputError(
            f"{source.url(file)} has bare numbers, whose classes only ImageNet's devkit tells. "
            "Put ILSVRC2012_devkit_t12.tar.gz beside the images, or set data.classes_file."
        )
    try:
        synsets = loadmat(io.BytesIO(source.read(meta)), squeeze_me=True)["synsets"]
        names = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in synsets}
    except Exception as error:  # SciPy has many for a damaged file.
        raise InputError(
            f"{source.url(meta)} is not the devkit's list of classes: {error}"
        ) from error
    return ClassNames(tuple(names.get(n, "") for n in range(len(names) + 1)), source.url(meta))


def _kit(source: Source, node: FileNode, depth: int = 3) -> Iterator[FileNode]:
    if not is_place(node):
        yield node
    elif depth:
        for child in list(source.children(source.enter(node))):
            yield from _kit(source, child, depth - 1)


def _cells(cells: list[str], known: set[str]) -> list[str]:
    """The image's name comes first. In a line of one cell, a space may follow it."""
    filled = [place for place, cell in enumerate(cells) if cell]
    if len(filled) == 2 and cells[filled[1]].lower().endswith(IMAGE_SUFFIXES):
        return [cells[filled[1]], cells[filled[0]]]
    if len(filled) > 1:
        return cells[filled[0] : filled[-1] + 1]
    text = cells[filled[0]]
    for parts in (text.split(None, 1), text.rsplit(None, 1)):
        if _bare(parts[0]) in known:
            return [part.strip('"') for part in parts]
    return [text] if is_comment(text) else text.split(None, 1)


def _bare(path: str) -> str:
    name = posixpath.basename(path.replace("\\", "/")).lower()
    return posixpath.splitext(name)[0] if is_image(FileNode(0, name, 0)) else name
