"""Tells from what is there which kind of source it is."""

import posixpath
import shlex
from collections.abc import Sequence

from thorflow.data.sources import cntk, folders, label_tables, mindrecord, records, webdataset
from thorflow.data.sources.archives import is_archive
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.classes import find_class_names
from thorflow.data.sources.samples import SPLIT_WORDS, Layout, split_in
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

_MOST_WRAPPERS = 4
_BY_FILE_NAME = [
    (cntk.is_map, cntk.read_maps),
    (records.is_cifar, records.read_cifar),
    (records.is_idx_images, records.read_idx),
    (mindrecord.is_mindrecord, mindrecord.read_mindrecords),
]


def recognise(catalog: Catalog, source: str, validation_only: bool) -> Layout:
    root = catalog.at(source)
    if root is None:
        raise InputError(f"The data source {shlex.quote(source)} does not exist.")
    if not (root.is_folder or is_archive(root)):
        return _one_file(catalog, root)
    if is_archive(root) and webdataset.is_shard(catalog, catalog.enter(root)):
        return Layout("a WebDataset shard", folders.samples_of(catalog, root, "", [], []))
    folder = catalog.enter(root)
    for _ in range(_MOST_WRAPPERS):
        entries = folders.other_than_images(catalog, folder)
        if layout := _of_folder(catalog, folder, entries, validation_only):
            return layout
        inner = [node for node in entries if node.is_folder] or list(filter(is_archive, entries))
        if len(inner) != 1 or not _wraps(catalog, inner[0]):
            break
        folder = catalog.enter(inner[0])
    if any(node.name.startswith("data_batch_") for node in entries):
        raise InputError(
            f"{source} is CIFAR's Python version, which is pickled. Get the binary one."
        )
    return Layout("one set of classes", folders.samples_of(catalog, folder, "", entries, []))


def _one_file(catalog: Catalog, file: FileNode) -> Layout:
    folder = FileNode(file.volume, posixpath.dirname(file.path))
    beside = folders.other_than_images(catalog, folder)
    for matches, read in _BY_FILE_NAME:
        if matches(file):
            return _unsplit(read(catalog, folder, [file], beside))
    if file.name.lower().endswith(label_tables.SUFFIXES):
        layout = label_tables.read_tables(catalog, folder, [file], beside)
        columns = label_tables.find_columns(catalog, file)
        return layout if columns and columns.split is not None else _unsplit(layout)
    if file.name.lower().endswith(".txt"):
        return _unsplit(cntk.read_maps(catalog, folder, [file], beside))
    raise InputError(
        f"The data source {catalog.url(file)} is not a folder, archive, table, map file or any "
        "other kind that Thorflow reads."
    )


def _unsplit(layout: Layout) -> Layout:
    samples = (sample._replace(split="") for sample in layout.samples)
    return Layout(layout.kind, samples, layout.classes, layout.mean)


def _of_folder(
    catalog: Catalog, folder: FileNode, entries: list[FileNode], validation_only: bool
) -> Layout | None:
    for matches, read in _BY_FILE_NAME:
        if files := list(filter(matches, entries)):
            return read(catalog, folder, _wanted(files, validation_only), entries)
    places = _split_places(catalog, entries)
    # Class folders say it all, whatever tables lie beside them.
    first = next((nodes[0] for nodes in places.values() if nodes), None)
    if not (first and folders.class_places(catalog, first)):
        listings = [
            n for n in entries if label_tables.is_table(n) and label_tables.find_columns(catalog, n)
        ]
        named = [node for node in listings if split_in(node.name)]
        if not named and len(listings) > 1:
            names = " and ".join(node.name for node in listings)
            raise InputError(f"{catalog.url(folder)} has {names}. Give one of them as the source.")
        if listings:
            return label_tables.read_tables(
                catalog, folder, _wanted(named or listings, validation_only), entries
            )
    if first is None:
        return None
    splits = ["val" if places["val"] else "test", *([] if validation_only else ["train"])]
    samples = (
        sample
        for split in reversed(splits)
        for place in places[split]
        for sample in folders.samples_of(catalog, place, split, entries, places["train"])
    )
    shards = is_archive(first) and webdataset.is_shard(catalog, catalog.enter(first))
    return Layout(
        "split folders or archives",
        samples,
        find_class_names(catalog, entries).names if shards else (),
    )


def _wanted(files: Sequence[FileNode], validation_only: bool) -> list[FileNode]:
    splits = [split_in(node.name) for node in files]
    unwanted = {"test" if "val" in splits else None, "train" if validation_only else None}
    return [node for node, split in zip(files, splits, strict=True) if split not in unwanted]


def _split_places(catalog: Catalog, entries: list[FileNode]) -> dict[str, list[FileNode]]:
    directories = [node for node in entries if node.is_folder]
    places: dict[str, list[FileNode]] = {"train": [], "val": [], "test": []}
    for word, split in SPLIT_WORDS.items():
        found = [node for node in directories if node.name.lower() == word]
        if len(found) > 1:
            raise InputError(f"There are both {' and '.join(map(catalog.url, found))}. Keep one.")
        places[split] = places[split] or found
    # Such as seg_train and seg_test, or ILSVRC2012_img_val.tar.
    worded = [
        node for node in entries if (node.is_folder or is_archive(node)) and split_in(node.name)
    ]
    others = [n for n in directories if n not in worded and "devkit" not in n.name.lower()]
    if not others or any(places.values()):
        for split in places:
            found = [node for node in worded if split_in(node.name) == split]
            places[split] = places[split] or [node for node in found if node.is_folder] or found
    # A class may be called train, as in CIFAR-100, or test tube.
    present = [nodes[0] for nodes in places.values() if nodes]
    if others and not any(folders.class_places(catalog, node) for node in present):
        return {split: [] for split in places}
    return places


def _wraps(catalog: Catalog, node: FileNode) -> bool:
    inside = catalog.enter(node)
    if is_archive(node) and webdataset.is_shard(catalog, inside):
        return False
    return bool(folders.other_than_images(catalog, inside))
