"""What Ultralytics' data.yaml declares: the classes, the splits and the keypoints."""

import math
from typing import Any, NamedTuple

import yaml

from thorflow.data.readers.class_lists import nearest
from thorflow.data.sources.file_index import FileIndex
from thorflow.data.sources.source import folder_of
from thorflow.data.sources.text import read_lines, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.data.sources.written_paths import path_parts
from thorflow.errors import InputError

_MOST_BYTES = 2**20
_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


class Description(NamedTuple):
    names: dict[int, str]
    folders: dict[str, str]
    """The split of the images whose paths have that part."""
    lists: dict[str, str]
    """The split of the images that the file of that name lists."""
    keypoint_numbers: int

    def split_of(self, parts: list[str]) -> tuple[str, ...]:
        path = f"/{'/'.join(parts)}"
        fitting = [folder for folder in self.folders if folder in path]
        return (self.folders[max(fitting, key=len)],) if fitting else ()


def descriptions(tree: FileIndex) -> dict[FileNode, Description]:
    """It also tells the tree which lists they name."""
    source = tree.source
    found: dict[FileNode, Description] = {}
    for file in tree.label_files(".yaml", ".yml"):
        if "names" not in (keys := _parsed(tree, file)):
            continue
        own = _description(keys, source.url(file))
        for other, theirs in found.items():
            if folder_of(other) == folder_of(file) and theirs != own:
                raise InputError(
                    f"{source.shown(other, file)} describe the same data differently. Choose one "
                    "with data.labels_file."
                )
        found[file] = own
        source.used.add(file)
        for name, split in own.lists.items():
            lists = [each for each in tree.files(".txt") if tree.parts(each)[-1] == name]
            tree.split_lists |= dict.fromkeys(nearest(tree, lists, file), split)
            if not lists:
                source.ledger.warn(f"{source.shown(file)} names {name}, which is not there.")
    return found


def _parsed(tree: FileIndex, file: FileNode) -> dict[str, Any]:
    url = tree.source.url(file)
    if file.size > _MOST_BYTES:
        raise InputError(f"{url} is larger than the limit of 1 MiB.")
    text = "".join(read_lines(tree.source, file)).rstrip("\0\x1a").expandtabs(2)
    try:
        # All as text: a class may be called `no`.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{url} is not sound YAML: {' '.join(str(error).split())}") from error
    return {str(k).lower(): v for k, v in content.items()} if isinstance(content, dict) else {}


def _description(keys: dict[str, Any], url: str) -> Description:
    given = keys["names"]
    pairs = given.items() if isinstance(given, dict) else enumerate(given)
    numbered = {whole_number(str(index)): name for index, name in pairs}
    names = {n: name for n, name in numbered.items() if n is not None and isinstance(name, str)}
    if isinstance(given, str) or len(names) < len(numbered):
        raise InputError(f"In {url}, names must be a list, or numbers with names.")
    shape = keys.get("kpt_shape", ["0", "0"])
    sizes = [whole_number(each) for each in shape if isinstance(each, str)]
    if len(sizes) != 2 or None in sizes:
        raise InputError(f"In {url}, kpt_shape must be two numbers, such as [17, 3].")
    places = _places(keys)
    lists = {path[-1]: split for path, split in places if path[-1].endswith(".txt")}
    folders = {f"/{'/'.join(path)}/": split for path, split in places if path[-1] not in lists}
    return Description(names, folders, lists, math.prod(size or 0 for size in sizes))


def _places(keys: dict[str, Any]) -> list[tuple[list[str], str]]:
    """The end of each split's path. One that training shares with another split tells nothing."""
    found = []
    for key, split in _SPLIT_KEYS.items():
        given = keys.get(key, [])
        for path in given if isinstance(given, list) else [given]:
            parts = path_parts(path) if isinstance(path, str) else []
            if end := [part for part in parts if part not in ("..", "")][-2:]:
                found.append((end, split))
    paths = [path for path, _ in found]
    training = [path for path, split in found if split == "train"]
    found.reverse()  # So that what is both val and test ends as val.
    return [(path, split) for path, split in found if path not in training or paths.count(path) < 2]
