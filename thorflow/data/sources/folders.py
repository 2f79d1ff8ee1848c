"""Folders and archives that hold one split: of class folders, class archives, shards or images."""

from collections.abc import Iterator, Sequence

from thorflow.data.sources import mindrecord, webdataset
from thorflow.data.sources.archives import is_archive, stem
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.classes import ClassNames, find_class_names
from thorflow.data.sources.flat import flat_samples
from thorflow.data.sources.samples import SPLIT_WORDS, Sample, class_name, is_image
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

MAX_DEPTH = 8
"""Levels of folders below a class's folder."""


def other_than_images(catalog: Catalog, folder: FileNode) -> list[FileNode]:
    return [node for node in catalog.children(folder) if not is_image(node)]


def opened(catalog: Catalog, place: FileNode) -> FileNode:
    """train.zip, and sometimes train/, holds the split in a folder of that name again."""
    folder = catalog.enter(place)
    inner = [node for node in other_than_images(catalog, folder) if node.is_folder]
    wraps = len(inner) == 1 and inner[0].name.lower() in (
        stem(place).lower(),
        "images",
        *SPLIT_WORDS,
    )
    return inner[0] if wraps else folder


def class_places(catalog: Catalog, place: FileNode) -> list[FileNode]:
    entries = other_than_images(catalog, opened(catalog, place))
    return [node for node in entries if node.is_folder] or list(filter(is_archive, entries))


def samples_of(
    catalog: Catalog,
    place: FileNode,
    split: str,
    beside: Sequence[FileNode],
    training: Sequence[FileNode],
) -> Iterator[Sample]:
    """`training` are the training split's places, whose classes a labels file may number."""
    top = catalog.enter(place)
    if is_archive(place) and webdataset.is_shard(catalog, top):
        yield from webdataset.shard_samples(catalog, top, split, find_class_names(catalog, beside))
        return
    folder = opened(catalog, place)
    near = list(dict.fromkeys([*other_than_images(catalog, top), *beside]))
    if records := list(filter(mindrecord.is_mindrecord, other_than_images(catalog, folder))):
        classes = find_class_names(catalog, near)
        for node in records:
            yield from mindrecord.mindrecord_samples(catalog, folder, node, split, classes)
    elif places := class_places(catalog, place):
        yield from samples_by_class(catalog, folder, places, split, near)
    else:
        classes = find_class_names(catalog, near)
        if not classes.names:
            names = sorted(stem(node) for each in training for node in class_places(catalog, each))
            classes = ClassNames(tuple(names), "the training split")
        yield from flat_samples(catalog, folder, split, near, classes)


def samples_by_class(
    catalog: Catalog,
    folder: FileNode,
    places: Sequence[FileNode],
    split: str,
    near: Sequence[FileNode],
) -> Iterator[Sample]:
    classes = None
    for place in places:
        inside = catalog.enter(place)
        if is_archive(place) and webdataset.is_shard(catalog, inside):
            classes = classes or find_class_names(catalog, near)
            yield from webdataset.shard_samples(catalog, inside, split, classes)
        else:
            name = class_name(place.name if place.is_folder else stem(place))
            yield from (Sample(split, node, name) for node in _walk(catalog, inside, MAX_DEPTH))
    for node in catalog.children(folder):
        if not (classes or node.is_folder or is_archive(node)):
            yield Sample(split, node, "", problem="not in a class folder")


def _walk(catalog: Catalog, folder: FileNode, depth: int) -> Iterator[FileNode]:
    if depth < 0:
        raise InputError(
            f"{catalog.url(folder)} lies more than {MAX_DEPTH} folders below its class. "
            "Is there a loop of links?"
        )
    for node in catalog.children(folder):
        if node.is_folder:
            yield from _walk(catalog, node, depth - 1)
        else:
            yield node
