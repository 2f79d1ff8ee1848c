"""Writes a dataset's index, in parts, so that memory does not grow with it."""

import hashlib
import json
from collections.abc import Iterator, Sequence

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import FINGERPRINT_VERSION, INDEX_COLUMNS, dataset_folder, is_whole
from thorflow.data.image_splits import group_of
from thorflow.data.journal import PLACE, Journal
from thorflow.data.listing import Listing
from thorflow.data.sharding import ORDER
from thorflow.data.sources.catalog import to_node
from thorflow.records.dataset import DatasetRecord, SplitRecord
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET
from thorflow.storage.relocation import without_store

PART_ROWS = 16384


def write_dataset(
    listing: Listing, journal: Journal, store: Folder
) -> tuple[str, dict[str, SplitRecord]]:
    """Returns its fingerprint, and each split's summary."""
    classes = listing.classes()
    for split in listing.splits:
        listing.database.execute(
            f"CREATE TABLE {split}_rows AS SELECT class, shard, file_sha256, volume, path, "
            f"group_id, {', '.join(f'stored.{name}' for name in PLACE)} "
            f"FROM samples JOIN stored USING (key) WHERE split = '{split}' AND problem = '' "
            f"ORDER BY {ORDER}"
        )
    splits = {split: _summary(listing, journal, split) for split in listing.splits}
    mean = listing.layout.mean
    contents = {name: split.fingerprint for name, split in splits.items()}
    bound = [listing.stored_side] if listing.stored_side else []
    groups = _groups_digest(listing)
    fingerprint = digest([FINGERPRINT_VERSION, classes, mean, contents, *bound, *groups])
    if not is_whole(store.url, fingerprint):  # A running job may be reading the one that is there.
        files = (
            file
            for split, summary in splits.items()
            for file in _parts(
                listing, journal, store, split, classes, summary.shards, bool(groups)
            )
        )
        record = DatasetRecord(classes=tuple(classes), mean=mean, splits=splits)
        DATASET.write(dataset_folder(store, fingerprint), files, record)
    return fingerprint, splits


def _groups_digest(listing: Listing) -> list[str]:
    """Nothing where each image is a group of its own."""
    query = "SELECT hex(file_sha256), group_id FROM {}_rows WHERE group_id NOT NULL ORDER BY rowid"
    groups = [listing.database.execute(query.format(split)).fetchall() for split in listing.splits]
    return [digest(groups)] if any(groups) else []


def _summary(listing: Listing, journal: Journal, split: str) -> SplitRecord:
    """The fingerprint depends on the images' bytes, classes and order, not on places or times."""
    fingerprint, shards, counts = hashlib.sha256(), dict[str, None](), dict[str, int]()
    query = f"SELECT class, shard, file_sha256 FROM {split}_rows ORDER BY rowid"
    for name, shard, checksum in listing.database.execute(query):
        fingerprint.update(checksum + f"{name}\0".encode())
        shards[journal.shards[shard]] = None
        counts[name] = counts.get(name, 0) + 1
    return SplitRecord(
        samples=sum(counts.values()),
        per_class=counts,
        fingerprint=fingerprint.hexdigest(),
        shards=tuple(shards),
    )


def _parts(
    listing: Listing,
    journal: Journal,
    store: Folder,
    split: str,
    classes: list[str],
    shards: Sequence[str],
    is_grouped: bool,
) -> Iterator[tuple[str, bytes]]:
    labels, numbers = (
        {name: index for index, name in enumerate(each)} for each in (classes, shards)
    )
    cursor, part = listing.database.execute(f"SELECT * FROM {split}_rows ORDER BY rowid"), 0
    while rows := cursor.fetchmany(PART_ROWS):
        table = [(labels[row[0]], numbers[journal.shards[row[1]]], *row[6:]) for row in rows]
        columns = dict(zip(INDEX_COLUMNS, np.array(table, np.int32).T.copy(), strict=True))
        columns["file_sha256"] = np.frombuffer(b"".join(row[2] for row in rows), np.uint8).reshape(
            -1, 32
        )
        if is_grouped:
            columns["group"] = np.array([group_of(row[2], row[5]) for row in rows], np.uint64)
        yield f"{split}.{part:05}.safetensors", safetensors.numpy.save(columns)
        origins = [listing.catalog.url(to_node(row[3:5])) for row in rows]
        yield (
            f"{split}.{part:05}.files.json",
            json.dumps(without_store(origins, store.url)).encode(),
        )
        part += 1
