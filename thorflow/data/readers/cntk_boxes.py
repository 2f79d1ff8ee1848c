"""CNTK: for each split a list of images and a list of their regions, and one map of classes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from thorflow.data.readers.annotations import Annotation, Box, annotated, box_reader, number
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.source import folder_of
from thorflow.data.sources.text import fields, filled, is_comment, read_lines, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_IMAGES = "img_file.txt"
_REGIONS = "roi_file.txt"
_CLASSES = "class_map.txt"
_BACKGROUND = "__background__"
_IMAGE_LINE = re.compile(r'"?([0-9]+)(?:\.0+)?"?[\s,;|]+"?(.+?)"?[\s,;|]+"?0(?:\.0+)?"?')
_REGION_LINE = re.compile(r'"?([0-9]+)[\s"|,;]+roiAndLabel(.*?)[\s"|]*', re.IGNORECASE)


def is_present(tree: FileIndex) -> bool:
    return bool(tree.label_files(_REGIONS))


def read(tree: FileIndex) -> Iterator[Annotation]:
    for regions in tree.label_files(_REGIONS):
        images = _beside(tree, regions, regions.name[: -len(_REGIONS)] + _IMAGES)
        classes = tree.source.named.get("classes_file") or [_beside(tree, regions, _CLASSES)]
        names = _names(tree, classes[0])
        declared = frozenset(names.values())
        boxes = _boxes(tree, regions, names)
        tree.source.used |= {regions, images, classes[0]}
        seen = set()
        for where, match in _lines(tree, images, _IMAGE_LINE, "id, path and 0"):
            if (key := int(match[1])) in seen:
                raise InputError(f"{where}: the id {key} is given twice.")
            seen.add(key)
            own = boxes.pop(key, [])
            yield from annotated(tree, match[2], images, where, boxes=own, classes=declared)
        for key, own in boxes.items():
            tree.source.ledger.skip(own[0].where, f"{images.name} has no image with the id {key}")


def _beside(tree: FileIndex, file: FileNode, name: str) -> FileNode:
    if (found := tree.source.child(folder_of(file), name)) is None:
        raise InputError(f"{tree.source.url(file)} needs {name} beside it.")
    return found


def _lines(
    tree: FileIndex, file: FileNode, pattern: re.Pattern[str], form: str
) -> Iterator[tuple[str, re.Match[str]]]:
    url = tree.source.url(file)
    has_begun = False
    for line, text in filled(read_lines(tree.source, file)):
        if match := pattern.fullmatch(text):
            has_begun = True
            yield f"{url}, line {line}", match
        elif is_comment(text) or not (has_begun or text[0].isdecimal()):
            tree.source.ledger.leave_row(url, line, "title, header or comment")
        else:
            raise InputError(f"{url}, line {line} should have {form}.")


def _names(tree: FileIndex, file: FileNode) -> dict[int, str]:
    url = tree.source.url(file)
    names: dict[int, str] = {}
    for line, text in filled(read_lines(tree.source, file)):
        cells = fields(text)
        if len(cells) != 2 or (index := whole_number(cells[1])) is None or is_comment(text):
            tree.source.ledger.leave_row(url, line, "no name and index")
        elif names.setdefault(index, cells[0]) != cells[0]:
            raise InputError(f"{url}, line {line}: {index} is already {names[index]}.")
    return names


def _boxes(tree: FileIndex, file: FileNode, names: dict[int, str]) -> dict[int, list[Box]]:
    boxes = defaultdict(list)
    for where, match in _lines(tree, file, _REGION_LINE, "an id, |roiAndLabel and numbers"):
        values = list(map(number, match[2].split()))
        if len(values) % 5:
            raise InputError(f"{where} has {len(values)} numbers, but a box takes five.")
        for first in range(0, len(values), 5):
            *corners, index = values[first : first + 5]
            name = "" if math.isnan(index) or index % 1 else names.get(int(index), "")
            if name.lower() != _BACKGROUND:  # CNTK pads a line with boxes of that class.
                boxes[int(match[1])].append(Box(name, tuple(corners), where))
    return boxes


READERS = (box_reader("cntk", "CNTK's map and ROI files", is_present, read, doubt=8),)
