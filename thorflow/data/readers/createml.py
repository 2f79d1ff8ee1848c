"""Create ML's JSON, as labelImg and Roboflow write it. `x` and `y` are a box's centre."""

from collections.abc import Iterator
from typing import Any

from thorflow.data.readers.annotations import Annotation, Box, annotated, box_reader, number
from thorflow.data.readers.documents import in_format, read_json
from thorflow.data.readers.shapes import from_centre
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.volumes import FileNode


def files_in(tree: FileIndex) -> list[FileNode]:
    return tree.documents(".json", lambda keys: keys >= {"annotations", "coordinates", "label"})


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in files_in(tree):
        url = tree.source.url(file)
        entries = read_json(tree.source, file)
        with in_format(url, "Create ML's"):
            for entry in entries:
                written = entry.get("imagefilename") or entry["image"]
                where = f"{url}, image {written}"
                boxes = [_box(each, where) for each in entry["annotations"]]
                written = tree.name_for(file, written) if len(entries) == 1 else written
                yield from annotated(tree, written, file, where, boxes=boxes)


def _box(annotation: dict[str, Any], where: str) -> Box:
    numbers = (number(annotation["coordinates"][key]) for key in ("x", "y", "width", "height"))
    return Box(str(annotation["label"]), from_centre(*numbers), where)


READERS = (box_reader("createml", "Create ML's JSON", files_in, read, doubt=6),)
