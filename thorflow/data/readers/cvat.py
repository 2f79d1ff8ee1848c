"""CVAT's own XML, for images and for video. One file has a whole task."""

from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from thorflow.data.readers.annotations import (
    Annotation,
    Box,
    annotated,
    box_reader,
    is_true,
    number,
    recorded_size,
)
from thorflow.data.readers.documents import in_format, read_xml
from thorflow.data.readers.shapes import Corners, around, ellipse, from_corner, turned, with_area
from thorflow.data.readers.tags import tag_reader
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.samples import split_named
from thorflow.data.sources.volumes import FileNode


def files_in(tree: FileIndex) -> list[FileNode]:
    return tree.documents(".xml", lambda tags: "annotations" in tags and tags & {"image", "track"})


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in files_in(tree):
        url = tree.source.url(file)
        root = read_xml(tree.source, file)
        classes = frozenset(each.text or "" for each in root.iterfind("meta//label/name"))
        with in_format(url, "CVAT's"):
            for image in (*root.iterfind("image"), *_frames(root)):
                name = image.attrib["name"]
                where = f"{url}, image {name}"
                shapes = (_shape(each, where) for each in image if each.tag != "tag")
                if (boxes := with_area(tree, shapes, name)) is None:
                    continue
                subset = image.get("subset", "")
                # A project's export has a folder for each subset.
                written = f"{subset}/{name}" if subset and len(tree.named_like(name)) > 1 else name
                yield from annotated(
                    tree,
                    written,
                    file,
                    where,
                    boxes=boxes,
                    size=recorded_size(image.get("width"), image.get("height")),
                    splits=(subset,) if split_named(subset) else (),
                    classes=classes,
                    tags=tuple(each.attrib["label"] for each in image.iterfind("tag")),
                )


def _frames(root: Element) -> Iterator[Element]:
    """A video's tracks, as an image for each frame that shows one."""
    shapes = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track:
            if not is_true(shape.get("outside")):
                shape.set("label", track.attrib["label"])
                shapes[track.get("subset", ""), int(shape.attrib["frame"])].append(shape)
    for (subset, frame), own in sorted(shapes.items()):
        image = Element("image", name=f"frame_{frame:06}", subset=subset)
        image.extend(own)
        yield image


def _shape(shape: Element, where: str) -> tuple[str, Box | None]:
    corners = _corners(shape)
    return shape.tag, Box(shape.get("label", ""), corners, where) if corners else None


def _corners(shape: Element) -> Corners:
    def numbers(*keys: str) -> Corners:
        return tuple(number(shape.get(key)) for key in keys)

    if shape.tag == "box":
        return turned(numbers("xtl", "ytl", "xbr", "ybr"), shape.get("rotation"))
    if shape.tag == "polygon":
        return around(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return ellipse(x, y, across, down, shape.get("rotation"))
    return from_corner(*numbers("left", "top", "width", "height")) if shape.tag == "mask" else ()


def _has_tags(tree: FileIndex) -> bool:
    return bool(tree.documents(".xml", lambda tags: tags >= {"annotations", "image", "tag"}))


READERS = (
    box_reader("cvat", "CVAT's XML", files_in, read, doubt=3),
    tag_reader("cvat", "CVAT's tags", _has_tags, read),
)
