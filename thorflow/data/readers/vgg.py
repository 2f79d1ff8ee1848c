"""The JSON of the VGG Image Annotator, in which makesense exports polygons."""

import math
from collections.abc import Iterator
from typing import Any

from thorflow.data.readers.annotations import Annotation, Box, annotated, box_reader, number
from thorflow.data.readers.documents import in_format, read_json
from thorflow.data.readers.shapes import Corners, around, ellipse, from_corner, with_area
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError


def files_in(tree: FileIndex) -> list[FileNode]:
    return tree.documents(".json", lambda keys: "shape_attributes" in keys)


def read(tree: FileIndex) -> Iterator[Annotation]:
    """It lists every image that was opened, so one without regions is not labelled yet."""
    column = tree.source.settings.label_column
    for file in files_in(tree):
        url = tree.source.url(file)
        content = read_json(tree.source, file)
        with in_format(url, "the VGG annotator's"):
            for entry in content.get("_via_img_metadata", content).values():
                where = f"{url}, image {entry['filename']}"
                regions = entry["regions"]
                regions = regions.values() if isinstance(regions, dict) else regions
                shapes = (_shape(each, column, where) for each in regions)
                if boxes := with_area(tree, shapes, where):
                    yield from annotated(tree, entry["filename"], file, where, boxes=boxes)


def _shape(region: dict[str, Any], column: str | None, where: str) -> tuple[str, Box | None]:
    attributes = region["region_attributes"]
    keys = [column.lower()] if column else ["label"] if "label" in attributes else list(attributes)
    if len(keys) > 1:
        raise InputError(f"{where}: set data.label_column to one of {', '.join(keys)}.")
    name = attributes.get(keys[0], "") if keys else ""
    shape = region["shape_attributes"]
    corners = _corners(shape)
    box = Box(name if isinstance(name, str) else "", corners, where)
    return shape["name"], box if corners else None


def _corners(shape: dict[str, Any]) -> Corners:
    def numbers(*keys: str) -> Corners:
        return tuple(number(shape[key]) for key in keys)

    if shape["name"] == "rect":
        return from_corner(*numbers("x", "y", "width", "height"))
    if shape["name"] == "polygon":
        return around(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
    if shape["name"] == "circle":
        return ellipse(*numbers("cx", "cy", "r", "r"))
    if shape["name"] == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return ellipse(x, y, across, down, math.degrees(number(shape.get("theta", 0))))
    return ()


READERS = (box_reader("vgg", "the VGG annotator's JSON", files_in, read, doubt=7),)
