"""Pascal VOC: an XML file for each image. Coordinates are taken as they are written."""

import posixpath
from collections.abc import Iterator
from xml.etree import ElementTree

from thorflow.data.readers.annotations import (
    Annotation,
    Box,
    Kind,
    box_reader,
    is_true,
    number,
    recorded_size,
)
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.volumes import FileNode

MOST_BYTES = 16 * 2**20


def is_present(tree: FileIndex) -> bool:
    return any(_parsed(tree, file)[0] is not None for file in tree.label_files(".xml")[:20])


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in tree.label_files(".xml"):
        url = tree.source.url(file)
        root, problem = _parsed(tree, file)
        if root is None:
            tree.source.ledger.skip(url, problem)
            continue
        # Renaming both files leaves the name inside stale, so the file's own name comes first.
        own = posixpath.splitext(file.name)[0]
        written = (
            own
            if tree.has_image(file.name) or tree.has_image(own)
            else root.findtext("filename", own).strip()
        )
        if image := tree.image(written, file, url):
            boxes = [
                _box(each, f"{url}, object {n}") for n, each in enumerate(root.iter("object"), 1)
            ]
            size = recorded_size(root.findtext("size/width"), root.findtext("size/height"))
            yield Annotation(image, file, boxes, size=size)


def _parsed(tree: FileIndex, file: FileNode) -> tuple[ElementTree.Element | None, str]:
    if file.size > MOST_BYTES:
        return None, f"it is larger than the limit of {MOST_BYTES >> 20} MiB"
    try:
        root = ElementTree.fromstring(tree.source.read(file).strip(b" \t\r\n\x1a"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        return None, f"it is not sound XML: {error}"
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return (root, "") if root.tag == "annotation" else (None, "it is no VOC annotation")


def _box(element: ElementTree.Element, where: str) -> Box:
    corners = (
        number(element.findtext(f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax")
    )
    kind = Kind.DIFFICULT if is_true(element.findtext("difficult")) else Kind.PLAIN
    return Box(element.findtext("name", ""), tuple(corners), where, kind)


READERS = (box_reader("voc", "Pascal VOC's XML", is_present, read, doubt=2),)
