"""COCO: a JSON file for each split. Ids are compared as text, and classes go by their names."""

import json
import math
from collections.abc import Iterator
from typing import Any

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
from thorflow.data.sources.text import read_bytes, read_lines
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def is_present(tree: FileIndex) -> bool:
    # Without its zeros, the text of any UTF encoding can be searched.
    texts = (read_bytes(tree.source, file).replace(b"\0", b"") for file in _files(tree))
    return any(b'"annotations"' in text and b'"images"' in text for text in texts)


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in _files(tree):
        url = tree.source.url(file)
        try:
            content = json.loads("".join(read_lines(tree.source, file)))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{url} is not sound JSON: {error}. Mend it, or leave it out with data.exclude."
            ) from error
        if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
            tree.source.ledger.leave(url, "it has no images and annotations")
            continue
        try:
            yield from _read(tree, file, content)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{url} is not in COCO's format: an entry lacks a field ({error})."
            ) from error


def _files(tree: FileIndex) -> list[FileNode]:
    return [
        f for f in tree.label_files(".json") if tree.named or not f.name.startswith(_OTHER_TASKS)
    ]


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
        given = each.get("bbox")
        x, y, width, height = (
            map(number, given) if isinstance(given, list) and len(given) == 4 else [math.nan] * 4
        )
        kind = Kind.CROWD if is_true(each.get("iscrowd")) else Kind.PLAIN
        name = names.get(_id(each.get("category_id")), "")
        boxes[image].append(Box(name, (x, y, x + width, y + height), where, kind))
    for key, each in images.items():
        if node := tree.image(str(each["file_name"]), file, f"{url}, image {key}"):
            yield Annotation(
                node, file, boxes[key], size=recorded_size(each.get("width"), each.get("height"))
            )


def _by_id(entries: list[dict[str, Any]], url: str, what: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(_id(entry["id"]), entry) != entry:
            raise InputError(f"{url} has two {what} with the id {entry['id']}.")
    return found


def _id(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


READERS = (box_reader("coco", "COCO's JSON", is_present, read, doubt=1),)
