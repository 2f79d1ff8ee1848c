"""Whether a folder's tables and lists are what labels its images, and which of them do."""

from collections.abc import Sequence

from thorflow.data.readers.class_names import find_class_names, is_list_of_labels
from thorflow.data.readers.flat import labels_files
from thorflow.data.readers.label_tables import LabelTable, Tables, may_be_table
from thorflow.data.readers.places import (
    Places,
    class_places,
    opened,
    other_than_images,
    split_places,
)
from thorflow.data.readers.reader import Layout, Nodes, Reader
from thorflow.data.sources.archives import is_place
from thorflow.data.sources.rows import SHEETS, SUFFIXES
from thorflow.data.sources.samples import SPLIT_WORDS, is_image, split_named, words
from thorflow.data.sources.source import OTHER, Source, folder_of
from thorflow.data.sources.volumes import FileNode
from thorflow.errors import InputError

TABLES = "a table of paths and labels"
MOST_LISTS = 64
"""So many files of a folder are opened to see whether they list images."""
LIST_FOLDERS = ("meta", "annotations", "labels", "splits", "lists")
_WIDER = {"extra", "all", "full", "trainval"}


def in_list_folders(source: Source, entries: Sequence[FileNode]) -> list[FileNode]:
    """The files in a folder such as MMPreTrain's meta/."""
    folders = [node for node in entries if node.is_folder and node.name.lower() in LIST_FOLDERS]
    inside = [other_than_images(source, folder) for folder in folders]
    return [n for nodes in inside if len(nodes) <= MOST_LISTS for n in nodes if not is_place(n)]


def _read(source: Source, folder: FileNode, entries: Nodes) -> Layout | None:
    if source.file:
        return _read_one(source, source.file, entries)
    places = split_places(source, entries)
    tables = Tables(source, folder, entries)
    chosen = [*places["train"], *(places["val"] or places["test"])]
    by_class = [bool(class_places(source, place)) for place in chosen[:1]]
    if files := source.named.get("labels_file"):
        found = [tables.declared(node) or tables.found(node) for node in files]
        is_flat = [not class_places(source, place) for place in chosen]
        # It may label just a flat validation folder, or name no images and go by their order.
        if not all(found) or (any(is_flat) and any(by_class)) or _names_places(source):
            return None
        return read_tables(source, tables, list(filter(None, found)), entries)
    is_asked = source.settings.format == "table" or _names_files(source)
    # Class folders say it all. Whether a table beside them agrees is checked later.
    if (any(by_class) or _names_places(source)) and not is_asked:
        return None
    files = [node for node in entries if may_be_table(node) and source.split_of(node) != OTHER]
    if not (listings := list(filter(None, map(tables.declared, files)))):
        entries = list(dict.fromkeys([*entries, *in_list_folders(source, entries)]))
        listings = _found(source, tables, entries)
        if not (listings and (is_asked or _are_needed(source, folder, listings, places))):
            return None
    named = [table for table in listings if source.split_of(table.node)]
    if not named and len(listings) > 1:
        names = " and ".join(source.shown(table.node) for table in listings)
        raise InputError(f"{source.url(folder)} has {names}. Set data.labels_file to one of them.")
    return read_tables(source, tables, _one_list_a_split(source, named) or listings, entries)


def _read_one(source: Source, file: FileNode, beside: Nodes) -> Layout | None:
    if not (file.name.lower().endswith(SUFFIXES) or source.settings.format == "table"):
        return None
    tables = Tables(source, source.top, beside)
    if (table := tables.declared(file) or tables.found(file)) is None:
        raise InputError(
            f"{source.url(file)} names no image beside it. It needs a header with a column `path` "
            "and a column `label`, or set data.path_column and data.label_column."
        )
    classes = find_class_names(source, beside)
    layout = Layout(TABLES, tables.samples(table, split_named(file.name), classes), classes.names)
    return layout if table.columns.split is not None else layout.unsplit()


def read_tables(
    source: Source, tables: Tables, listings: Sequence[LabelTable], beside: Sequence[FileNode]
) -> Layout:
    nodes = [table.node for table in listings]
    are_lists = not any(node.name.lower().endswith(SHEETS) for node in nodes)
    names = [n for n in beside if are_lists and is_list_of_labels(n) and not tables.found(n)]
    classes = find_class_names(source, beside, names)
    wanted = source.wanted(nodes)
    samples = (
        sample
        for table in listings
        if table.node in wanted
        for sample in tables.samples(table, _split_of(source, table.node), classes)
    )
    return Layout(TABLES, samples, classes.names)


def _split_of(source: Source, node: FileNode) -> str:
    """By its name, or as for train/labels.csv by its folder's."""
    folder = folder_of(node)
    is_inside = folder != source.top and folder.name.lower() in SPLIT_WORDS
    return source.split_of(node) or (source.split_of(folder) if is_inside else "")


def _kinds_named(source: Source) -> list[set[bool]]:
    return [set(map(is_place, source.named.get(key, ()))) for key in ("train_split", "val_split")]


def _names_files(source: Source) -> bool:
    return {False} in _kinds_named(source)


def _names_places(source: Source) -> bool:
    return {True} in _kinds_named(source)


def _found(source: Source, tables: Tables, entries: Sequence[FileNode]) -> list[LabelTable]:
    """Those that name images which are there, whatever their headers say."""
    files = [node for node in entries if may_be_table(node) and source.split_of(node) != OTHER]
    files.sort(key=lambda node: not source.split_of(node))
    listings = []
    for node in files[:MOST_LISTS]:
        try:
            table = tables.found(node)
        except InputError:  # Any text may lie here, in any encoding.
            if source.split_of(node) in ("train", "val") or "metadata" in words(node.name):
                raise
            continue
        if table:
            listings.append(table)
    training = [table.columns for table in listings if source.split_of(table.node) != "test"]
    # Kaggle's test.csv has all of train.csv's columns but the label.
    return [
        table
        for table in listings
        if source.split_of(table.node) != "test"
        or (table.columns.is_labelled and all(table.columns.width >= c.width for c in training))
    ]


def _are_needed(
    source: Source, folder: FileNode, listings: list[LabelTable], places: Places
) -> bool:
    """Not if the folders have the splits, and the classes or a labels file each."""
    splits = {source.split_of(table.node) for table in listings} - {""}
    if any(table.columns.split is not None and table.columns.is_labelled for table in listings):
        return True
    if any(not places[split] for split in splits):
        return True
    nodes = [table.node for table in listings]
    if places["train"]:
        return not labels_files(source, "train", nodes)
    if inner := class_places(source, folder):
        inner = [node for node in inner if node.name.lower() not in LIST_FOLDERS]
        return len(inner) == 1
    is_flat = any(map(is_image, source.children(opened(source, folder))))
    return not (is_flat and labels_files(source, "", nodes))


def _one_list_a_split(source: Source, named: list[LabelTable]) -> list[LabelTable]:
    """Tables of one split are its parts. Several lists are rather folds, or a choice."""
    kept = list(named)
    for split in ("train", "val", "test"):
        lists = [
            table
            for table in named
            if source.split_of(table.node) == split and table.node.name.lower().endswith(".txt")
        ]
        if source.named.get("train_split" if split == "train" else "val_split"):
            continue
        plain = [table for table in lists if not _is_wider(table.node)]
        if split == "train" and not plain:
            plain = lists
        if len(plain) > 1:
            raise InputError(
                f"{source.location} has several {split} lists: "
                f"{source.shown(*(table.node for table in lists))}. Choose with data.train_split "
                "and data.val_split, which take patterns."
            )
        for table in lists:
            if table not in plain:
                kept.remove(table)
                source.explained[table.node] = (
                    "it is taken to repeat other lists (see data.train_split)"
                )
    return kept


def _is_wider(node: FileNode) -> bool:
    """Such as PaddleClas's train_extra_list.txt, or train_val.txt."""
    parts = words(node.name)
    return not _WIDER.isdisjoint(parts) or len(set(map(split_named, parts)) - {""}) > 1


READERS = (Reader("class", ("table",), _read, doubt=3),)
