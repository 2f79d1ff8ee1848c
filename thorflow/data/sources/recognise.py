"""Tells from the settings, and from what is there, which kind of source it is."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from thorflow.data.sources import cntk, folders, mindrecord, parquet, records, rows, webdataset
from thorflow.data.sources.archives import is_archive, stem
from thorflow.data.sources.choose_tables import TABLES, in_list_folders, table_layout
from thorflow.data.sources.classes import find_class_names
from thorflow.data.sources.label_tables import Tables
from thorflow.data.sources.places import Places, class_places, other_than_images, split_places
from thorflow.data.sources.samples import Layout, Sample, split_named
from thorflow.data.sources.source import OTHER, Source, folder_of, is_place
from thorflow.data.sources.text import whole_number
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

ONE_SET = "one set of classes"
_MOST_WRAPPERS = 4
_Reader = Callable[[Source, FileNode, Sequence[FileNode], Sequence[FileNode]], Layout]
_BY_FILE_NAME: dict[str, tuple[Callable[[FileNode], bool], _Reader]] = {
    "cntk": (cntk.is_map, cntk.read_maps),
    "cifar": (records.is_cifar, records.read_cifar),
    "idx": (records.is_idx_images, records.read_idx),
    "mindrecord": (mindrecord.is_mindrecord, mindrecord.read_mindrecords),
}


def recognise(source: Source) -> Layout:
    root = source.at(source.location)
    if root is None:
        raise InputError(f"The data source {shlex.quote(source.location)} does not exist.")
    if not is_place(root):
        source.top, source.is_one_file = folder_of(root), True
        return _one_file(source, root)
    source.top = folder = source.enter(root)
    if is_archive(root) and webdataset.is_shard(source, folder):
        source.is_one_file = True
        return Layout("a WebDataset shard", folders.samples_of(source, root, "", [], []))
    for _ in range(_MOST_WRAPPERS):
        source.find_named(folder)
        entries = other_than_images(source, folder)
        if layout := _of_folder(source, folder, entries):
            return layout
        inner = [node for node in entries if node.is_folder] or list(filter(is_archive, entries))
        if len(inner) != 1 or not _wraps(source, inner[0]):
            break
        folder = source.enter(inner[0])
    if any(node.name.startswith("data_batch_") for node in entries):
        raise InputError(
            f"{source.location} is CIFAR's Python version, which is pickled. Get the binary one."
        )
    source.check_named(["labels_file", "classes_file"])
    return Layout(ONE_SET, folders.samples_of(source, folder, "", entries, []))


def _one_file(source: Source, file: FileNode) -> Layout:
    folder, name = source.top, file.name.lower()
    source.find_named(folder, ["classes_file"])
    beside = other_than_images(source, folder)
    for kind, (matches, read) in _BY_FILE_NAME.items():
        if source.settings.format == kind or (source.allows(kind) and matches(file)):
            return _unsplit(read(source, folder, [file], beside))
    if parquet.with_images(source, [file]):
        layout = parquet.read_parquet(source, folder, [file], beside)
        return _unsplit(layout) if split_named(name) else layout
    if not (name.endswith(rows.SUFFIXES) or source.settings.format == "table"):
        raise InputError(
            f"The data source {source.url(file)} is not a folder, archive, table, map file or any "
            "other kind that Thorflow reads. data.format can say which kind it is."
        )
    if name.endswith(".txt") and source.allows("cntk") and _is_numbered(source, file):
        return _unsplit(cntk.read_maps(source, folder, [file], beside))
    tables = Tables(source, folder, beside)
    if (table := tables.declared(file) or tables.found(file)) is None:
        raise InputError(
            f"{source.url(file)} names no image beside it. It needs a header with a column `path` "
            "and a column `label`, or set data.path_column and data.label_column."
        )
    classes = find_class_names(source, beside)
    samples = tables.samples(table, split_named(name), classes)
    layout = Layout(TABLES, samples, classes.names)
    return layout if table.columns.split is not None else _unsplit(layout)


def _is_numbered(source: Source, file: FileNode) -> bool:
    top = rows.read_rows(source, file).top(40)
    return any(len(cells) > 1 and whole_number(cells[-1]) is not None for _, cells in top)


def _unsplit(layout: Layout) -> Layout:
    return replace(layout, samples=(sample._replace(split="") for sample in layout.samples))


def _of_folder(source: Source, folder: FileNode, entries: list[FileNode]) -> Layout | None:
    named = [node for key in ("train_split", "val_split") for node in source.named.get(key, ())]
    entries = list(dict.fromkeys([*entries, *named]))
    candidates = [node for node in entries if source.split_of(node) != OTHER]
    given = source.named.get("labels_file") or [node for node in named if not is_place(node)]
    if "labels_file" in source.named:
        candidates = given
    for kind, (matches, read) in _BY_FILE_NAME.items():
        files = list(filter(matches, candidates)) if source.allows(kind) else []
        if source.settings.format == kind:
            files = list(dict.fromkeys([*files, *given]))
        if files:
            return read(source, folder, source.wanted(files), entries)
    if files := parquet.with_images(source, candidates):
        return parquet.read_parquet(source, folder, source.wanted(files), entries)
    places = split_places(source, entries)
    if source.allows("table") and (layout := table_layout(source, folder, entries, places)):
        return layout
    if source.is_one_split and places["val"]:
        places["train"] = [folder]
    return _of_splits(source, entries, places) if any(places.values()) else None


def _of_splits(source: Source, entries: list[FileNode], places: Places) -> Layout:
    held_out = "val" if places["val"] else "test"
    splits = [held_out] if source.validation_only else ["train", held_out]
    beside = entries + [node for node in in_list_folders(source, entries) if split_named(node.name)]

    def samples() -> Iterator[Sample]:
        for split in splits:
            for place in places[split]:
                yield from folders.samples_of(source, place, split, beside, places["train"])
            source.say_split(split, [p for p in places[split] if p not in source.explained])

    first = next(nodes[0] for nodes in places.values() if nodes)
    shards = is_archive(first) and webdataset.is_shard(source, source.enter(first))
    training = places["train"][:1] if source.validation_only and not shards else []
    return Layout(
        "split folders or archives",
        samples(),
        find_class_names(source, entries).names if shards else (),
        spellings=[stem(node) for place in training for node in class_places(source, place)],
    )


def _wraps(source: Source, node: FileNode) -> bool:
    inside = source.enter(node)
    if is_archive(node) and webdataset.is_shard(source, inside):
        return False
    return bool(other_than_images(source, inside))
