"""Label Studio's JSON, JSON-MIN and CSV. Its coordinates are percentages of the image's size."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from thorflow.data.readers.annotations import (
    Annotation,
    Box,
    annotated,
    box_reader,
    number,
    recorded_size,
)
from thorflow.data.readers.documents import in_format, read_json
from thorflow.data.readers.shapes import Corners, around, ellipse, from_corner, turned, with_area
from thorflow.data.readers.tags import tag_reader
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.samples import IMAGE_SUFFIXES
from thorflow.data.sources.text import read_bytes, read_sheet
from thorflow.data.sources.volumes import FileNode
from thorflow.data.sources.written_paths import path_parts

Json = dict[str, Any]
_FLAT = {"annotation_id", "annotator"}
"""In JSON-MIN and CSV, which have an entry for each annotation."""
_HEADER_BYTES = 4096
_LABELS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_CHOICES = ("choice", "choices", "label", "class")


def files_in(tree: FileIndex) -> list[FileNode]:
    def is_own(keys: frozenset[str]) -> bool:
        return "original_width" in keys or keys >= {"result", "data"} or keys >= _FLAT

    def has_own_header(file: FileNode) -> bool:
        start = read_bytes(tree.source, file)[:_HEADER_BYTES].replace(b"\0", b"").lower()
        return all(key.encode() in start for key in _FLAT)

    tables = filter(has_own_header, tree.label_files(".csv", ".tsv"))
    return [*tree.documents(".json", is_own), *tables]


def read(tree: FileIndex) -> Iterator[Annotation]:
    for file in files_in(tree):
        url = tree.source.url(file)
        with in_format(url, "Label Studio's"):
            for written, (task, versions) in _tasks(tree, file).items():
                if len(versions) > 1:
                    tree.source.ledger.decide(
                        "Some images have several annotations. The one marked as ground truth "
                        "counts, or else the last that was changed."
                    )
                last = max(versions, key=_rank)
                yield from _annotation(tree, written, file, f"{url}, task {task}", last)


def _tasks(tree: FileIndex, file: FileNode) -> dict[str, tuple[object, list[Json]]]:
    """By its image: each task's id and annotations. A task that has none is not labelled yet."""
    tasks: dict[str, tuple[object, list[Json]]] = {}
    for place, entry in enumerate(_entries(tree, file), 1):
        if isinstance(entry.get("data"), dict):
            data = entry["data"]
            versions = entry.get("annotations") or entry.get("completions") or []
        else:
            data = entry
            versions = [entry] if entry.get("annotation_id") or _regions(entry) else []
        texts = [value for value in data.values() if isinstance(value, str)]
        links = [text for text in texts if path_parts(text)[-1].endswith(IMAGE_SUFFIXES)]
        written = links[0] if links and data.get("image") not in links else data["image"]
        if versions := [each for each in versions if not each.get("was_cancelled")]:
            tasks.setdefault(written, (entry.get("id", place), []))[1].extend(versions)
    return tasks


def _entries(tree: FileIndex, file: FileNode) -> list[Json]:
    if file.name.lower().endswith(".json"):
        content = read_json(tree.source, file)
        return content if isinstance(content, list) else [content]
    tree.source.used.add(file)
    filled = (cells for _, cells in read_sheet(tree.source, file).rows() if any(cells))
    header, *rows = itertools.dropwhile(
        lambda cells: not set(map(str.lower, cells)) >= _FLAT, filled
    )
    return [
        {
            name.lower(): json.loads(cell) if cell.startswith(("[{", '{"')) else cell
            for name, cell in zip(header, cells, strict=False)
        }
        for cells in rows
    ]


def _rank(version: Json) -> tuple[bool, str]:
    return bool(version.get("ground_truth")), str(version.get("updated_at") or "")


def _regions(version: Json) -> list[Json]:
    """A region's outline and its label may be two results with one id."""
    if "result" not in version:
        lists = (value for value in version.values() if isinstance(value, list))
        return [each for items in lists for each in items if "original_width" in each]
    regions: dict[object, Json] = defaultdict(dict)
    for place, result in enumerate(version["result"]):
        if "original_width" in result:
            regions[result.get("id", place)] |= result | result["value"]
    return list(regions.values())


def _annotation(
    tree: FileIndex, written: str, file: FileNode, where: str, version: Json
) -> Iterator[Annotation]:
    regions = _regions(version)
    shapes = (_shape(each, f"{where}, region {n}") for n, each in enumerate(regions, 1))
    if (boxes := with_area(tree, shapes, where)) is not None:
        size = _size(regions[0]) if regions else None
        tags = _choices(version, tree.source.settings.label_column)
        yield from annotated(tree, written, file, where, boxes=boxes, size=size, tags=tags)


def _choices(version: Json, column: str | None) -> tuple[str, ...]:
    if "result" in version:
        own = [each for each in version["result"] if column in (None, each.get("from_name"))]
        return tuple(choice for each in own for choice in each.get("value", {}).get("choices", ()))
    names = (column.lower(),) if column else _CHOICES
    value = next((version[name] for name in names if name in version), "")
    if isinstance(value, dict):
        return tuple(value["choices"])
    return (value,) if value and isinstance(value, str) else ()


def _size(region: Json) -> tuple[float, float] | None:
    return recorded_size(region["original_width"], region["original_height"])


def _shape(region: Json, where: str) -> tuple[str, Box | None]:
    names = next((region[key] for key in _LABELS if region.get(key)), [""])
    kind, corners = _corners(region)
    return kind, Box(str(names[0]), corners, where) if corners else None


def _corners(region: Json) -> tuple[str, Corners]:
    across, down = (number(region[key]) / 100 for key in ("original_width", "original_height"))
    if "points" in region:
        points = ((number(x) * across, number(y) * down) for x, y in region["points"])
        return "polygon", around(points)
    if "x" not in region:
        return "brush", ()
    x = number(region["x"]) * across
    y = number(region["y"]) * down
    lower = {key.lower(): value for key, value in region.items()}
    if "radiusx" in lower:
        radii = number(lower["radiusx"]) * across, number(lower["radiusy"]) * down
        return "ellipse", ellipse(x, y, *radii, region.get("rotation"))
    if "height" not in region:
        return "point", ()
    box = from_corner(x, y, number(region["width"]) * across, number(region["height"]) * down)
    return "rectangle", turned(box, region.get("rotation"), about=(x, y))


READERS = (
    box_reader("label_studio", "Label Studio's export", files_in, read, doubt=4),
    tag_reader("label_studio", "Label Studio's choices", files_in, read),
)
