"""Labels for a flat folder of images, in the files that ImageNet's validation set comes with."""

import io
import posixpath
from collections.abc import Iterator, Sequence

from thorflow.data.left_out import LeftOut, log_skipped
from thorflow.data.sheet import Cells, Sheet
from thorflow.data.sources.archives import is_archive
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.classes import ClassNames, is_class_file
from thorflow.data.sources.samples import (
    IMAGE_SUFFIXES,
    Sample,
    class_name,
    is_image,
    split_in,
    words,
)
from thorflow.data.sources.text import is_comment, read_sheet, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError


def flat_samples(
    catalog: Catalog, folder: FileNode, split: str, near: Sequence[FileNode], classes: ClassNames
) -> Iterator[Sample]:
    """`near` are the files in and beside the folder. `classes` gives numbers their names."""
    images = [node for node in catalog.children(folder) if is_image(node)]
    near = [
        *near,
        *(node for kit in near if "devkit" in kit.name.lower() for node in _kit(catalog, kit)),
    ]
    for file in near:
        named = split_in(file.name) == split or words(file.name)[:-1] == ["labels"]
        is_text = file.name.lower().endswith((".txt", ".csv", ".tsv")) and not is_class_file(file)
        if named and is_text and "blacklist" not in file.name:
            labels = _labels(catalog, file, images, near, classes)
            for node in images:
                label = labels.get(_bare(node.name), "")
                yield Sample(
                    split, node, label, problem="" if label else f"{file.name} has no label for it"
                )
            return
    raise InputError(
        f"{catalog.url(folder)} has no class folders with images, and no labels file. Put each "
        f"image in a folder named after its class, or add {split or 'train'}_labels.csv with the "
        "columns path and label."
    )


def _labels(
    catalog: Catalog,
    file: FileNode,
    images: list[FileNode],
    near: Sequence[FileNode],
    classes: ClassNames,
) -> dict[str, str]:
    sheet = read_sheet(catalog, file)
    url = sheet.url
    known = {_bare(node.name) for node in images}
    rows = [(line, _cells(cells, known)) for line, cells in sheet.rows() if any(cells)]
    if any(len(cells) > 1 and _bare(cells[0]) in known for _, cells in rows):
        return _labels_by_name(sheet, rows, known, classes)
    if len(rows) > len(images):  # Otherwise such a line is a class's name.
        left_out = LeftOut()
        for line, cells in rows:
            if is_comment(cells[0]):
                left_out.add(url, line, "comment")
        log_skipped(left_out.skipped())
        rows = [(line, cells) for line, cells in rows if not is_comment(cells[0])]
    if len(rows) != len(images) or any(len(cells) > 1 for _, cells in rows):
        raise InputError(
            f"{url} must have an image's name and its label on each line, or a label for each of "
            f"the {len(images)} images. It has {len(rows)} lines, and names none of them."
        )
    if any(whole_number(cells[0]) is not None for _, cells in rows):
        classes = _devkit_classes(catalog, file, near)
    return {
        _bare(node.name): classes.of(cells[0], f"{url}, line {number}")
        for node, (number, cells) in zip(images, rows, strict=True)
    }


def _labels_by_name(
    sheet: Sheet, rows: list[Cells], known: set[str], classes: ClassNames
) -> dict[str, str]:
    left_out = LeftOut()
    labels: dict[str, str] = {}
    lines: dict[str, int] = {}
    for line, cells in rows:
        name = _bare(cells[0])
        if len(cells) < 2 or name not in known:
            is_header = line == rows[0][0] and not is_image(FileNode(0, cells[0], 0))
            if not is_header:
                left_out.add(sheet.url, line, "no image of this folder with a label")
            continue
        if len(cells) > max(sheet.width, 2):
            raise InputError(
                f"{sheet.where(line)} has more than {sheet.width} cells. "
                "Quote any that hold a separator."
            )
        if name in lines:
            left_out.add(sheet.url, lines[name], "a later row names the same image")
        labels[name] = _named(cells[1], classes, sheet.where(line))
        lines[name] = line
    log_skipped(left_out.skipped())
    return labels


def _named(label: str, classes: ClassNames, where: str) -> str:
    # Kaggle follows ImageNet's label with boxes.
    first = label.partition(" ")[0]
    label = first if first in classes.names and label not in classes.names else label
    return class_name(label) if label in classes.names else classes.of(label, where)


def _devkit_classes(catalog: Catalog, file: FileNode, near: Sequence[FileNode]) -> ClassNames:
    """The ground truth's numbers start at 1, and are not in the order of the classes' names."""
    from scipy.io import loadmat

    meta = next((node for node in near if node.name == "meta.mat"), None)
    if meta is None:
        raise InputError(
            f"{catalog.url(file)} has bare numbers, whose classes only ImageNet's devkit tells. "
            "Put ILSVRC2012_devkit_t12.tar.gz beside the images, or give the classes' names."
        )
    try:
        synsets = loadmat(io.BytesIO(catalog.read(meta)), squeeze_me=True)["synsets"]
        names = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in synsets}
    except Exception as error:  # SciPy has many for a damaged file.
        raise InputError(
            f"{catalog.url(meta)} is not the devkit's list of classes: {error}"
        ) from error
    return ClassNames(tuple(names.get(n, "") for n in range(len(names) + 1)), catalog.url(meta))


def _kit(catalog: Catalog, node: FileNode, depth: int = 3) -> Iterator[FileNode]:
    if not (node.is_folder or is_archive(node)):
        yield node
    elif depth:
        for child in list(catalog.children(catalog.enter(node))):
            yield from _kit(catalog, child, depth - 1)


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
