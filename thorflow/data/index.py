"""Writes a dataset's index, in parts, so that memory does not grow with it."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import INDEX_COLUMNS, KIND, VERSION, dataset_folder, is_whole
from thorflow.data.journal import PLACE, Journal
from thorflow.data.listing import Listing
from thorflow.data.packing import ORDER
from thorflow.data.sources.catalog import to_node
from thorflow.storage.bundle import write_bundle
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder

PART_ROWS = 16384


def write_dataset(listing: Listing, journal: Journal, store: Folder) -> tuple[str, dict[str, Any]]:
    """Returns its fingerprint, and each split's summary."""
    classes = listing.classes()
    for split in listing.splits:
        listing.database.execute(
            f"CREATE TABLE {split}_rows AS SELECT class, shard, file_sha256, volume, path, "
            f"{', '.join(f'stored.{name}' for name in PLACE)} FROM samples JOIN stored USING (key) "
            f"WHERE split = '{split}' AND problem = '' ORDER BY {ORDER}"
        )
    splits = {split: _summary(listing, journal, split) for split in listing.splits}
    mean = listing.layout.mean
    fingerprint = digest([VERSION, classes, mean, {n: s["fingerprint"] for n, s in splits.items()}])
    if not is_whole(store.url, fingerprint):  # A running job may be reading the one that is there.
        files = (
            file
            for split, summary in splits.items()
            for file in _parts(listing, journal, split, classes, summary["shards"])
        )
        meta = {"classes": classes, "mean": mean, "splits": splits}
        write_bundle(dataset_folder(store, fingerprint), KIND, VERSION, files, meta)
    return fingerprint, splits


def _summary(listing: Listing, journal: Journal, split: str) -> dict[str, Any]:
    """The fingerprint depends on the images' bytes, classes and order, not on places or times."""
    fingerprint, shards, counts = hashlib.sha256(), dict[str, None](), dict[str, int]()
    query = f"SELECT class, shard, file_sha256 FROM {split}_rows ORDER BY rowid"
    for name, shard, checksum in listing.database.execute(query):
        fingerprint.update(checksum + f"{name}\0".encode())
        shards[journal.shards[shard]] = None
        counts[name] = counts.get(name, 0) + 1
    return {
        "samples": sum(counts.values()),
        "per_class": counts,
        "fingerprint": fingerprint.hexdigest(),
        "shards": list(shards),
    }


def _parts(
    listing: Listing, journal: Journal, split: str, classes: list[str], shards: list[str]
) -> Iterator[tuple[str, bytes]]:
    labels, numbers = (
        {name: index for index, name in enumerate(each)} for each in (classes, shards)
    )
    cursor, part = listing.database.execute(f"SELECT * FROM {split}_rows ORDER BY rowid"), 0
    while rows := cursor.fetchmany(PART_ROWS):
        table = [(labels[row[0]], numbers[journal.shards[row[1]]], *row[5:]) for row in rows]
        columns = dict(zip(INDEX_COLUMNS, np.array(table, np.int32).T.copy(), strict=True))
        columns["file_sha256"] = np.frombuffer(b"".join(row[2] for row in rows), np.uint8).reshape(
            -1, 32
        )
        yield f"{split}.{part:05}.safetensors", safetensors.numpy.save(columns)
        origins = [listing.catalog.url(to_node(row[3:5])) for row in rows]
        yield f"{split}.{part:05}.files.json", json.dumps(origins).encode()
        part += 1
