"""Folders and archives that hold one split: of class folders, class archives, shards or images."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

from thorflow.data.readers import mindrecord, parquet, webdataset
from thorflow.data.readers.choose_tables import in_list_folders
from thorflow.data.readers.class_names import ClassNames, find_class_names
from thorflow.data.readers.flat import flat_samples
from thorflow.data.readers.label_tables import LabelTable, Tables, may_be_table
from thorflow.data.readers.places import (
    Places,
    class_places,
    opened,
    other_than_images,
    refuse_splits_as_classes,
    split_places,
    splits_inside,
)
from thorflow.data.readers.reader import Layout, Nodes, Reader
from thorflow.data.sources.archives import is_place, stem
from thorflow.data.sources.patterns import parts_of
from thorflow.data.sources.rows import read_rows
from thorflow.data.sources.samples import (
    NOT_AN_IMAGE,
    NOT_IN_A_CLASS,
    Sample,
    class_name,
    is_image,
    split_named,
)
from thorflow.data.sources.source import SAY_OUTRIGHT, Source, folder_of, not_in_format
from thorflow.data.sources.text import TITLE_LINES, whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

# As Hugging Face and Roboflow call the table in a split's folder.
_OWN_TABLES = (
    "metadata.csv",
    "metadata.jsonl",
    "metadata.parquet",
    "metadata.xlsx",
    "_classes.csv",
)
_NO_IMAGES = (
    ".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html", ".pdf",
    ".xlsx", ".mat", ".npy", ".xmp", ".aae", ".mov", ".mp4",
)  # fmt: skip
_NO_CLASS_YET = re.compile(r"(?i)_?(no[_ -]?labels?|unlabell?ed|to[_ -]?label|unsorted)")


def _read_splits(source: Source, folder: FileNode, entries: Nodes) -> Layout | None:
    if source.file:
        return None
    places = split_places(source, entries)
    if source.is_one_split and places["val"]:
        places["train"] = [folder]
    if not any(places.values()):
        return None
    held_out = "val" if places["val"] else "test"
    beside = [*entries, *(n for n in in_list_folders(source, entries) if split_named(n.name))]

    def samples() -> Iterator[Sample]:
        for split in [*source.splits[:-1], held_out]:
            for place in places[split]:
                yield from samples_of(source, place, split, beside, places["train"])
            source.say_split(split, [p for p in places[split] if p not in source.explained])

    shards = webdataset.is_shard(source, next(nodes[0] for nodes in places.values() if nodes))
    training = places["train"][:1] if source.validation_only and not shards else []
    return Layout(
        "split folders or archives",
        samples(),
        find_class_names(source, entries).names if shards else (),
        spellings=[stem(node) for place in training for node in class_places(source, place)],
    )


def samples_of(
    source: Source,
    place: FileNode,
    split: str,
    beside: Sequence[FileNode],
    training: Sequence[FileNode],
) -> Iterator[Sample]:
    """`training` are the training split's places, whose classes a labels file may number."""
    top = source.enter(place)
    if webdataset.is_shard(source, place):
        yield from webdataset.shard_samples(source, top, split, find_class_names(source, beside))
        return
    folder = opened(source, place)
    inside = other_than_images(source, folder)
    own = list(dict.fromkeys([*other_than_images(source, top), *inside]))
    near = list(dict.fromkeys([*other_than_images(source, top), *beside]))
    places = class_places(source, place)
    if source.allows("mindrecord") and (records := list(filter(mindrecord.is_mindrecord, inside))):
        classes = find_class_names(source, near)
        for node in records:
            yield from mindrecord.mindrecord_samples(source, folder, node, split, classes)
    elif files := parquet.with_images(source, inside):
        classes = find_class_names(source, near)
        for node in files:
            yield from parquet.parquet_samples(source, node, split, classes, [])
    elif places:
        tables = Tables(source, folder, [])
        table = _table_among(source, tables, [n for n in own if n.name.lower() in _OWN_TABLES])
        if table and (table.columns.group is not None or not _follows_folders(source, table)):
            yield from tables.samples(table, split, find_class_names(source, near))
        else:
            yield from _by_class(source, folder, places, split, near)
    else:
        yield from _without_classes(source, place, split, own, near, training)


def _without_classes(
    source: Source,
    place: FileNode,
    split: str,
    own: Sequence[FileNode],
    near: Sequence[FileNode],
    training: Sequence[FileNode],
) -> Iterator[Sample]:
    folder = opened(source, place)
    classes = find_class_names(source, near)
    if not classes.names:
        names = sorted(stem(node) for each in training for node in class_places(source, each))
        classes = ClassNames(tuple(names), "the training split")
    tables = Tables(source, folder, [])
    if samples := flat_samples(source, folder, split, [*near, *own], classes, training):
        yield from samples
    elif table := _table_among(source, tables, list(filter(may_be_table, own)), split == "test"):
        yield from tables.samples(table, split, classes)
    elif empty := [n for n in own if n.name.lower() in _OWN_TABLES and not tables.found(n)]:
        raise InputError(f"{source.url(empty[0])} names none of the images beside it.")
    elif split == "test":
        source.explained[place] = "it has no labels"
    else:
        source.check_named(["train_split", "val_split", "labels_file"])
        raise InputError(
            f"{source.url(folder)} has no class folders with images, and no labels file. Put each "
            f"image in a folder named after its class, or add {split or 'train'}_labels.csv with "
            f"the columns path and label. {SAY_OUTRIGHT}"
        )


def _table_among(
    source: Source, tables: Tables, files: Sequence[FileNode], is_optional: bool = True
) -> LabelTable | None:
    """One that may be passed over must be sure to have labels, and not captions."""
    if not source.allows("table"):
        return None
    found = list(filter(None, map(tables.found, files)))
    if is_optional:
        is_set = source.settings.label_column
        found = [
            table
            for table in found
            if table.columns.has_label_heading
            or table.columns.one_hot
            or (is_set and table.columns.is_labelled)
            or table.columns.names[table.columns.label or 0] in source.label_headings
        ]
    if len(found) > 1:
        names = " and ".join(source.url(table.node) for table in found)
        raise InputError(f"{names} both list images. Set data.labels_file, or data.exclude.")
    return found[0] if found else None


def _follows_folders(source: Source, table: LabelTable) -> bool:
    """Whether its labels are just the class folders' names, or numbers for them."""
    columns = table.columns
    if columns.label is None or source.settings.label_column:
        return False
    rows = (row for row in read_rows(source, table.node).rows() if row[0] > columns.first_line)
    return all(
        cells[columns.label] in parts_of(cells[columns.path])
        or whole_number(cells[columns.label]) is not None
        for _, cells in itertools.islice(rows, TITLE_LINES)
        if len(cells) >= columns.width
    )


def _by_class(
    source: Source,
    folder: FileNode,
    places: Sequence[FileNode],
    split: str,
    near: Sequence[FileNode],
) -> Iterator[Sample]:
    shards = {place for place in places if webdataset.is_shard(source, place)}
    if source.settings.format not in ("auto", "webdataset" if shards else "folders"):
        raise not_in_format(source)
    if shards:
        classes = find_class_names(source, near)
    else:
        source.ledger.decide("Each image's class is the name of its folder.")
    if not (split or shards):
        if inside := splits_inside(source, places):
            yield from _by_class_then_split(source, inside)
            return
        refuse_splits_as_classes(source, places)
    for place in places:
        if place in shards:
            yield from webdataset.shard_samples(source, source.enter(place), split, classes)
        elif _NO_CLASS_YET.fullmatch(stem(place)):
            source.explained[place] = "its images are not labelled yet"
        else:
            yield from _of_class(source, place, source.enter(place), split)
    for node in source.children(folder):
        if not (shards or is_place(node)):
            yield Sample(split, node, "", problem=NOT_IN_A_CLASS)


def _by_class_then_split(source: Source, inside: dict[FileNode, Places]) -> Iterator[Sample]:
    held_out = "val" if any("val" in splits for splits in inside.values()) else "test"
    for split in [*source.splits[:-1], held_out]:
        source.say_split(split, [n for splits in inside.values() for n in splits.get(split, ())])
        for place, splits in inside.items():
            for folder in splits.get(split, ()):
                yield from _of_class(source, place, folder, split)


def _of_class(source: Source, place: FileNode, folder: FileNode, split: str) -> Iterator[Sample]:
    name = class_name(place.name if place.is_folder else stem(place))
    for node in source.walk(folder, enters=lambda node: node.is_folder):
        if not is_sidecar(source, node):
            problem = NOT_AN_IMAGE if node.name.lower().endswith(_NO_IMAGES) else ""
            yield Sample(split, node, name, problem=problem)


def is_sidecar(source: Source, node: FileNode) -> bool:
    """Such as 1.json or 1.jpg.xmp beside 1.jpg."""
    name, suffix = posixpath.splitext(node.name)
    if is_image(node) or not suffix:
        return False
    folder = folder_of(node)
    return any(map(is_image, filter(None, [source.child(folder, name)]))) or any(
        is_image(other) and posixpath.splitext(other.name)[0].lower() == name.lower()
        for other in source.namesakes(folder, name)
    )


_INSIDE = ("folders", "webdataset", "table", "parquet", "mindrecord")
READERS = (Reader("class", _INSIDE, _read_splits, doubt=4),)
