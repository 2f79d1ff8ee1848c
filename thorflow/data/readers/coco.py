"""COCO: a JSON file for each split. Ids are compared as text, and classes go by their names."""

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
from thorflow.data.readers.documents import in_format, read_json
from thorflow.data.readers.shapes import NO_BOX, Corners, around, from_corner, turned
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def files_in(tree: FileIndex) -> list[FileNode]:
    files = tree.documents(
        ".json", lambda keys: keys & {"images", "file_name"} and keys & {"annotations", "image_id"}
    )
    return [file for file in files if tree.named or not file.name.startswith(_OTHER_TASKS)]


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in files_in(tree):
        content = read_json(tree.source, file)
        with in_format(tree.source.url(file), "COCO's"):
            yield from _read(tree, file, content)


def _read(tree: FileIndex, file: FileNode, content: dict[str, Any]) -> Iterator[Annotation]:
    url = tree.source.url(file)
    names = {
        key: "" if each["name"] is None else str(each["name"])
        for key, each in _by_id(content["categories"], url, "categories").items()
    }
    images = _by_id(content["images"], url, "images")
    boxes: dict[str, list[Box]] = {key: [] for key in images}
    for place, each in enumerate(content["annotations"], 1):
        where = f"{url}, annotation {each.get('id', place)}"
        image = _id(each["image_id"])
        if image not in boxes:
            tree.source.ledger.skip(where, f"there is no image with the id {image}")
            continue
        kind = Kind.CROWD if is_true(each.get("iscrowd")) else Kind.PLAIN
        name = names.get(_id(each.get("category_id")), "")
        boxes[image].append(Box(name, _corners(each), where, kind))
    classes = frozenset(names.values())
    for key, each in images.items():
        yield from annotated(
            tree,
            str(each["file_name"]),
            file,
            f"{url}, image {key}",
            boxes=boxes.pop(key),
            size=recorded_size(each.get("width"), each.get("height")),
            classes=classes,
        )


def _corners(annotation: dict[str, Any]) -> Corners:
    given = annotation.get("bbox")
    if isinstance(given, list) and len(given) == 4:
        attributes = annotation.get("attributes")
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else None  # CVAT's
        return turned(from_corner(*map(number, given)), degrees)
    if not given and isinstance(outlines := annotation.get("segmentation"), list):
        numbers = [each for outline in outlines for each in outline]
        return around(zip(numbers[::2], numbers[1::2], strict=False))
    return NO_BOX


def _by_id(entries: list[dict[str, Any]], url: str, what: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(_id(entry["id"]), entry) != entry:
            raise InputError(f"{url} has two {what} with the id {entry['id']}.")
    return found


def _id(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


READERS = (box_reader("coco", "COCO's JSON", files_in, read, doubt=1),)
