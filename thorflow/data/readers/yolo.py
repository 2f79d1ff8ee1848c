"""YOLO: a text file for each image, with a class's number and a box in shares on each line."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from thorflow.data.readers.annotations import Annotation, Box, box_reader, number
from thorflow.data.readers.class_names import parse_class_names
from thorflow.data.sources.file_index import FileIndex, stem_of
from thorflow.data.sources.patterns import folded, parts_of
from thorflow.data.sources.text import filled, read_lines, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_MOST_YAML_BYTES = 2**20
_NAMING_FILES = (".names", "classes.txt", "labels.txt", "_darknet.labels")


def is_present(tree: FileIndex) -> bool:
    if tree.named:
        return bool(tree.label_files(".yaml", ".yml"))
    return any(file for _, file in _pairs(tree))


def read(tree: FileIndex) -> Iterator[Annotation]:
    description = _description(tree)
    names = _names(tree, description)
    folders = _split_folders(description)
    pairs = list(_pairs(tree))
    for image, file in pairs:
        annotation = Annotation(image, None, in_shares=True)
        path = f"/{'/'.join(tree.parts(image))}"
        annotation.splits = {split for split, folder in folders if folder in path}
        for line, text in filled(read_lines(tree.source, file)) if file else ():
            if file and not text.startswith("#"):
                annotation.boxes.append(_box(text, names, f"{tree.source.url(file)}, line {line}"))
        yield annotation
    used = {file for _, file in pairs}
    for file in tree.files(".txt"):
        if (
            file not in used
            and "labels" in tree.parts(file)
            and file.name.lower() not in _NAMING_FILES
        ):
            tree.source.ledger.skip(tree.source.url(file), "it has no image")


def _pairs(tree: FileIndex) -> Iterator[tuple[FileNode, FileNode | None]]:
    """Each image with its labels: where `labels` stands for `images`, or else beside it."""
    texts = {(*tree.parts(file)[:-1], stem_of(file.name)): file for file in tree.files(".txt")}
    for image in tree.images:
        beside = (*tree.parts(image)[:-1], stem_of(image.name))
        last = max(
            (at for at, part in enumerate(beside[:-1]) if part.endswith("images")), default=-1
        )
        apart = (*beside[: max(last, 0)], "labels", *beside[last + 1 :])
        yield image, texts.get(apart) or texts.get(beside)


def _box(text: str, names: dict[int, str] | None, where: str) -> Box:
    # A comma is a decimal mark where something else separates the numbers.
    first, *rest = re.split(r",?\s[\s,]*|[;|]\s*" if re.search(r"[\s;|]", text) else ",", text)
    index = whole_number(first.strip('"'))
    values = list(map(number, rest))
    name = "" if index is None else str(index) if names is None else names.get(index, "")
    if len(values) in (4, 5):  # A fifth is a confidence.
        x, y, width, height = values[:4]
        return Box(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), where)
    if len(values) < 6 or len(values) % 2 or math.isnan(sum(values)):
        return Box(name, (math.nan,) * 4, where)
    across, down = values[::2], values[1::2]  # an outline
    return Box(name, (min(across), min(down), max(across), max(down)), where)


def _description(tree: FileIndex) -> dict[str, Any]:
    found = {}
    for file in tree.label_files(".yaml", ".yml"):
        url = tree.source.url(file)
        if file.size > _MOST_YAML_BYTES:
            raise InputError(f"{url} is larger than the limit of 1 MiB.")
        try:
            # All as text: a class may be called `no`.
            content = yaml.load("".join(read_lines(tree.source, file)), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{url} is not sound YAML: {' '.join(str(error).split())}") from error
        keys = (
            {str(key).lower(): value for key, value in content.items()}
            if isinstance(content, dict)
            else {}
        )
        if "names" in keys:
            found[file] = keys
    if len(found) > 1:
        raise InputError(
            f"{tree.source.shown(*found)} all name classes. Choose one with data.labels_file."
        )
    return next(iter(found.values()), {})


def _names(tree: FileIndex, description: dict[str, Any]) -> dict[int, str] | None:
    given = description.get("names")
    source = tree.source
    named = source.named.get("classes_file")
    if given is not None and not named:
        pairs = given.items() if isinstance(given, dict) else enumerate(given)
        names = {whole_number(str(index)): name for index, name in pairs}
        if (
            isinstance(given, str)
            or None in names
            or not all(isinstance(n, str) for n in names.values())
        ):
            raise InputError(
                f"In the YAML file of {source.location}, names must be a list, "
                "or numbers with names."
            )
        return {index: name for index, name in names.items() if index is not None}
    if files := named or tree.files(*_NAMING_FILES):
        source.ledger.decide(f"The classes' names are in {source.shown(files[0])}.")
        lines = read_lines(source, files[0])
        return dict(enumerate(parse_class_names(lines, source.url(files[0]), source.ledger)))
    source.ledger.warn(
        "No data.yaml or classes.txt names the classes, so they go by their numbers."
    )
    return None


def _split_folders(description: dict[str, Any]) -> list[tuple[str, str]]:
    """Each split's name with a part of its images' paths. A folder that two share tells nothing."""
    found = []
    for split in ("train", "val", "test"):
        given = description.get(split, [])
        for path in given if isinstance(given, list) else [given]:
            if isinstance(path, str) and (
                parts := [p for p in parts_of(folded(path)) if p != ".."]
            ):
                found.append((split, f"/{'/'.join(parts[-2:])}/"))
    folders = [folder for _, folder in found]
    return [(split, folder) for split, folder in found if folders.count(folder) == 1]


READERS = (box_reader("yolo", "YOLO's text files", is_present, read, doubt=4),)
