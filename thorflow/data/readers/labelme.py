"""LabelMe, and X-AnyLabeling after it: a JSON file of shapes for each image."""

import math
from collections.abc import Iterator
from typing import Any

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
from thorflow.data.readers.documents import in_format, read_json, skipping
from thorflow.data.readers.shapes import around, ellipse, with_area
from thorflow.data.readers.tags import tag_reader
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.volumes import FileNode

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NO_OBJECTS = ("__ignore__", "_background_")


def files_in(tree: FileIndex) -> list[FileNode]:
    return tree.documents(".json", lambda keys: "shapes" in keys)


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in files_in(tree):
        url = tree.source.url(file)
        facts = None
        with skipping(tree.source, file), in_format(url, "LabelMe's"):
            content = read_json(tree.source, file)
            written = tree.name_for(file, content.get("imagepath") or "")
            facts = {
                "size": recorded_size(content.get("imagewidth"), content.get("imageheight")),
                "tags": tuple(name for name, on in (content.get("flags") or {}).items() if on),
                "boxes": with_area(tree, _objects(tree, content["shapes"], url), file.name),
            }
        if facts and facts["boxes"] is not None:
            yield from annotated(tree, written, file, url, **facts)


def _objects(tree: FileIndex, shapes: list[Any], url: str) -> list[tuple[str, Box | None]]:
    """Polygons with one label and group are the parts of one object."""
    objects: dict[object, tuple[str, Box | None]] = {}
    for place, shape in enumerate(shapes, 1):
        kind = shape.get("shape_type") or "polygon"
        name = str(shape["label"])
        if name in _NO_OBJECTS:
            tree.source.ledger.count("shape", url, f"{name} is no class")
            continue
        group = shape.get("group_id")
        key = (name, group) if kind == "polygon" and group is not None else place
        points = list(shape["points"])
        if key in objects and (part := objects[key][1]):
            points += [part.corners[:2], part.corners[2:]]
        if kind == "circle":
            centre, edge = ([number(each) for each in point] for point in points)
            radius = math.dist(centre, edge)
            corners = ellipse(centre[0], centre[1], radius, radius)
        else:
            corners = around(points)
        hardness = Kind.DIFFICULT if is_true(shape.get("difficult")) else Kind.PLAIN
        box = Box(name, corners, f"{url}, shape {place}", hardness)
        objects[key] = kind, None if kind in _WITHOUT_AREA else box
    return list(objects.values())


def _has_flags(tree: FileIndex) -> bool:
    return bool(tree.documents(".json", lambda keys: keys >= {"shapes", "flags"}))


READERS = (
    box_reader("labelme", "LabelMe's JSON", files_in, read, doubt=5),
    tag_reader("labelme", "LabelMe's flags", _has_flags, read),
)
