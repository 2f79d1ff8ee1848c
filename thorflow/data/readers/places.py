"""Tells the folders and archives that hold a split from those that hold a class."""

import re
from collections.abc import Sequence

from thorflow.data.sources.archives import is_archive, is_place, stem
from thorflow.data.sources.samples import SPLIT_WORDS, is_image, split_named, words
from thorflow.data.sources.source import OTHER, SAY_OUTRIGHT, Source
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

MAX_DEPTH = 8
"""Levels in which a folder is searched for any image at all."""
_UNLABELLED = re.compile(r"pred|predict|predictions?|unlabell?ed|inference")
_NO_CLASS = re.compile(r"(val|validation|test|testing|eval|holdout)[_ -]?(set|data|images)?\d*")

Places = dict[str, list[FileNode]]
"""For train, val and test."""


def other_than_images(source: Source, folder: FileNode) -> list[FileNode]:
    return [node for node in source.children(folder) if not is_image(node)]


def opened(source: Source, place: FileNode) -> FileNode:
    """train.zip, and sometimes train/, holds the split in a folder of that name again."""
    folder = source.enter(place)
    inner = [node for node in source.children(folder) if node.is_folder]
    names = (stem(place).lower(), "images", *SPLIT_WORDS)
    return inner[0] if len(inner) == 1 and inner[0].name.lower() in names else folder


def class_places(source: Source, place: FileNode) -> list[FileNode]:
    entries = list(filter(is_place, source.children(opened(source, place))))
    entries = [node for node in entries if node not in source.named.get("val_split", ())]
    return [node for node in entries if node.is_folder] or entries


def holds_images(source: Source, folder: FileNode, depth: int = MAX_DEPTH) -> bool:
    """Any that the settings let through. An archive is taken to, unopened."""
    for node in source.children(folder):
        if node.is_folder:
            if depth and holds_images(source, node, depth - 1):
                return True
        elif is_archive(node) or (
            is_image(node) and source.is_included(node) and not source.is_excluded(node)
        ):
            return True
    return False


def split_places(source: Source, entries: Sequence[FileNode]) -> Places:
    places: Places = {"train": [], "val": [], "test": []}
    for split in ("train", "val"):
        places[split] = list(filter(is_place, source.named.get(f"{split}_split", ())))
    is_named = any(places.values())
    worded = [node for node in entries if is_place(node) and source.split_of(node) in places]
    directories = [node for node in entries if node.is_folder]
    for word, split in SPLIT_WORDS.items():
        found = [node for node in worded if node.is_folder and node.name.lower() == word]
        if len(found) > 1:
            raise InputError(f"There are both {' and '.join(map(source.url, found))}. Keep one.")
        places[split] = places[split] or [n for n in found if source.split_of(n) == split]
    others = [
        node
        for node in directories
        if not (node in worded or "devkit" in node.name.lower() or is_unlabelled(node))
        and not (source.split_of(node) == OTHER and split_named(node.name))
    ]
    is_pair = _is_pair(worded)
    # Such as seg_train and seg_test, or ILSVRC2012_img_val.tar.
    if not others or any(places.values()) or is_pair:
        for split in places:
            found = [node for node in worded if source.split_of(node) == split]
            places[split] = places[split] or [node for node in found if node.is_folder] or found
    # A class may be called train, as in CIFAR-100, or test tube.
    present = [nodes[0] for nodes in places.values() if nodes]
    is_doubtful = others and not (is_named or is_pair)
    if is_doubtful and not any(class_places(source, node) for node in present):
        return {split: [] for split in places}
    return places


def is_unlabelled(node: FileNode) -> bool:
    return any(map(_UNLABELLED.fullmatch, words(node.name)))


def _is_pair(nodes: Sequence[FileNode]) -> bool:
    """Whether two names differ in nothing but their split, as seg_train and seg_test do."""
    splits: dict[str, set[str]] = {}
    for node in nodes:
        rest = " ".join(word for word in words(stem(node)) if not split_named(word))
        splits.setdefault(rest, set()).add(split_named(node.name))
    return any("train" in found and len(found) > 1 for found in splits.values())


def splits_inside(source: Source, classes: Sequence[FileNode]) -> dict[FileNode, Places]:
    """For <class>/train and <class>/val: each class's splits. Empty for any other layout."""
    if source.is_one_split:
        return {}
    inside: dict[FileNode, Places] = {}
    for place in classes:
        inside[place] = {}
        for node in source.children(_unwrapped(source, place)):
            if node.is_folder and (split := _inner_split(source, node, place)):
                inside[place].setdefault(split, []).append(node)
    split_up = {place: splits for place, splits in inside.items() if splits}
    plain = [p for p in classes if p not in split_up and holds_images(source, source.enter(p))]
    deeper = [n for each in split_up.values() for n in each.get("train", ())]
    if plain and all(len(splits) < 2 for splits in split_up.values()):
        return {}  # Such as vehicles/train.
    if plain:
        raise InputError(
            f"In {source.location}, {source.shown(*split_up)} has splits inside it and would "
            f"become a class beside {source.shown(*plain)}. Give it as data.source if it is the "
            f"whole dataset. {SAY_OUTRIGHT}"
        )
    if not source.settings.train_split:
        for node in deeper:
            if len(class_places(source, node)) > 1:
                raise InputError(
                    f"In {source.location}, the classes may be {source.shown(*split_up)} or the "
                    f"folders in {source.shown(node)}. Set data.train_split to {node.name} for "
                    f"the former. For the latter, set it to */{node.name} and data.val_split "
                    "likewise, or give one dataset as data.source."
                )
    return split_up


def _unwrapped(source: Source, place: FileNode) -> FileNode:
    folder = source.enter(place)
    return source.child(folder, stem(place)) or folder if is_archive(place) else folder


def _inner_split(source: Source, node: FileNode, of_class: FileNode) -> str:
    """It may repeat its class's name, as cat/cat_train does."""
    own = words(stem(of_class))
    rest = [word for word in words(node.name) if word not in own]
    if own == words(node.name):
        return ""
    named = split_named(rest[0]) if len(rest) == 1 else ""
    return source.split_called(node.name) or (named and source.split_called(named))


def refuse_splits_as_classes(source: Source, classes: Sequence[FileNode]) -> None:
    """For a source in which no split was found."""
    if source.is_one_split:
        return
    names = {stem(node).lower() for node in classes}
    for node in classes:
        is_suspect = bool(_NO_CLASS.fullmatch(stem(node).lower()))
        if not is_suspect and (split_named(node.name) or is_unlabelled(node)):
            inner = {stem(each).lower() for each in class_places(source, node)}
            siblings = (class_places(source, other) for other in classes if other != node)
            # It holds the other classes, or the same folders as they do.
            is_suspect = len(inner) > 1 and (
                bool(inner & names)
                or any(inner == {stem(each).lower() for each in other} for other in siblings)
            )
        if is_suspect and holds_images(source, source.enter(node)):
            raise InputError(
                f"{source.url(node)} looks like a split, but would become a class. If it is a "
                f"class, set data.train_split to '.'. {SAY_OUTRIGHT}"
            )
