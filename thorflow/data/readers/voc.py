"""Pascal VOC: an XML file for each image. Coordinates are taken as they are written."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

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
from thorflow.data.readers.documents import read_xml, skipping
from thorflow.data.readers.shapes import Corners, from_centre, turned
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.volumes import FileNode


def files_in(tree: FileIndex) -> list[FileNode]:
    return tree.documents(".xml", lambda tags: "annotation" in tags)


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in files_in(tree):
        url = tree.source.url(file)
        root = None
        with skipping(tree.source, file):
            root = read_xml(tree.source, file)
        if root is not None and root.tag == "annotation":
            objects = enumerate(root.iter("object"), 1)
            yield from annotated(
                tree,
                tree.name_for(file, root.findtext("filename", "")),
                file,
                url,
                boxes=[_box(each, f"{url}, object {place}") for place, each in objects],
                size=recorded_size(root.findtext("size/width"), root.findtext("size/height")),
            )
        elif root is not None:
            tree.source.used.discard(file)


def _box(element: Element, where: str) -> Box:
    kind = Kind.DIFFICULT if is_true(element.findtext("difficult")) else Kind.PLAIN
    return Box(element.findtext("name", ""), _corners(element), where, kind)


def _corners(element: Element) -> Corners:
    if (rotated := element.find("robndbox")) is not None:  # roLabelImg's
        *box, radians = (number(rotated.findtext(key)) for key in ("cx", "cy", "w", "h", "angle"))
        return turned(from_centre(*box), math.degrees(radians))
    corners = (element.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
    degrees = element.findtext("attributes/attribute[name='rotation']/value")  # CVAT's
    return turned(tuple(map(number, corners)), degrees)


READERS = (box_reader("voc", "Pascal VOC's XML", files_in, read, doubt=2),)
