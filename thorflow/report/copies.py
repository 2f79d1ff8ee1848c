"""The groups of copies in a dataset of images, as pictures and as a full list."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

from thorflow.data.copies.links import stored_links
from thorflow.data.copies.placed import placed_images, small_pixels
from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names, shared_folder
from thorflow.data.groups import group_ids
from thorflow.data.ledger import counted
from thorflow.data.samples import Samples
from thorflow.storage.folder import Folder
from thorflow.workloads.report_parts import Gallery, Part, Photo, Table
from thorflow.workloads.thumbnails import small_jpeg
from thorflow.workloads.workload import Workload

LIST = "copies.json"
_SHOWN_GROUPS = 12
_SHOWN_COPIES = 5
_SIDES = {"train": "training", "val": "validation"}
_DISPUTED = "Labels differ"
_LEAKED = "On both sides"
_PLAIN = "Other"


class _Copy(NamedTuple):
    split: str
    label: str
    file: str
    image: np.void


def describe_copies(workload: Workload, dataset: PreparedDataset) -> list[Part]:
    """Also writes the full list beside the dataset."""
    store = Folder(dataset.folder.store)
    kinds: dict[str, list[list[_Copy]]] = {_DISPUTED: [], _LEAKED: [], _PLAIN: []}
    for group in sorted(_groups(workload, dataset, store), key=len, reverse=True):
        is_disputed = len({copy.label for copy in group}) > 1
        is_leaked = len({copy.split for copy in group}) > 1
        kinds[_DISPUTED if is_disputed else _LEAKED if is_leaked else _PLAIN].append(group)
    ordered = [(kind, group) for kind, groups in kinds.items() for group in groups]
    if not ordered:
        return []
    listed = [
        [{"file": copy.file, "split": copy.split, "label": copy.label} for copy in group]
        for _, group in ordered
    ]
    dataset.folder.write(LIST, json.dumps(listed, indent=1).encode())
    rows = [
        (kind, f"{len(groups):,}", f"{sum(map(len, groups)):,}") for kind, groups in kinds.items()
    ]
    parts: list[Part] = [Table(f"Copies, all listed in {LIST}", ("", "Groups", "Images"), rows)]
    folder = shared_folder([copy.file for _, group in ordered[:_SHOWN_GROUPS] for copy in group])
    for number, (kind, group) in enumerate(ordered[:_SHOWN_GROUPS], 1):
        photos = [
            Photo(
                title=", ".join(filter(None, (copy.label, _SIDES[copy.split]))),
                jpeg=small_jpeg(Image.fromarray(pixels)),
                file=copy.file.removeprefix(folder),
            )
            for copy in _most_varied(group)
            for shards in [dataset.record.splits[copy.split].shards]
            if (pixels := small_pixels(store, shards, copy.image)) is not None
        ]
        title = f"Copies {number}" + ("" if kind == _PLAIN else f": {kind.lower()}")
        parts.append(Gallery(title, f"{counted(len(group), 'image')}.", photos))
    return parts


def _groups(workload: Workload, dataset: PreparedDataset, store: Folder) -> list[list[_Copy]]:
    splits = {name: workload.samples(dataset, name) for name in dataset.splits}
    ids = np.concatenate([samples.ids for samples in splits.values()])
    _, numbers, sizes = np.unique(
        group_ids(ids, stored_links(store)), return_inverse=True, return_counts=True
    )
    groups: dict[int, list[_Copy]] = {}
    for split, samples in splits.items():
        own, numbers = np.split(numbers, [len(samples)])
        if positions := np.flatnonzero(sizes[own] > 1).tolist():
            images = placed_images(dataset, split)
            for at, file in zip(positions, file_names(dataset, positions, split), strict=True):
                copy = _Copy(split, _label(samples, at), file, images[at])
                groups.setdefault(own[at], []).append(copy)
    return [sorted(group, key=lambda copy: copy.file) for group in groups.values()]


def _label(samples: Samples, position: int) -> str:
    """Boxes move with a crop or a mirror, so they are not compared."""
    return "" if samples.objects else samples.classes[samples.labels[position]]


def _most_varied(group: list[_Copy]) -> list[_Copy]:
    """One of each label and side comes first."""
    firsts = {(copy.label, copy.split): copy.file for copy in reversed(group)}.values()
    return sorted(group, key=lambda copy: copy.file not in firsts)[:_SHOWN_COPIES]
