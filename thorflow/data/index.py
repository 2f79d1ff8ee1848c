"""Writes the index of a dataset of images, in parts, so that memory does not grow with it."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import INDEX_COLUMNS, dataset_folder, is_whole
from thorflow.data.image_splits import group_of
from thorflow.data.journal import PLACE, Journal
from thorflow.data.pixel_mapping import PLAIN, FixedMapping
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.source import Source
from thorflow.records.dataset import DatasetRecord, SplitRecord
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET
from thorflow.storage.relocation import without_store

if TYPE_CHECKING:
    from thorflow.data.targets.images import ImageTarget

PART_ROWS = 16384
_ROWS = (
    "SELECT samples.rowid - 1, split, class, file_sha256, group_id, shard, volume, path, "
    f"{', '.join(f'stored.{name}' for name in PLACE)} "
    "FROM samples JOIN stored USING (key) WHERE problem = ''"
)


class StoredImage(NamedTuple):
    position: int
    split: str
    class_name: str
    checksum: bytes
    group_id: int | None
    shard: int
    volume: int
    path: bytes
    offset: int
    length: int
    height: int
    width: int
    raw: int


def write_dataset(
    target: "ImageTarget", journal: Journal, store: Folder, mapping: FixedMapping
) -> tuple[str, DatasetRecord]:
    """Returns its fingerprint, which depends on the images' bytes, labels and order, and not on
    places or times."""
    source = target.source
    classes = target.classes(_images(source, f"{_ROWS} ORDER BY 1"))
    source.database.create_function("target_digest", 2, target.digest)
    for split in source.splits:
        source.database.execute(
            f"CREATE TABLE {split}_rows AS {_ROWS} AND split = '{split}' ORDER BY {target.order}"
        )
    splits = {split: _summary(target, journal, split) for split in source.splits}
    record = DatasetRecord(
        classes=tuple(classes), mean=target.mean, splits=splits, **mapping._asdict()
    )
    contents = {name: split.fingerprint for name, split in splits.items()}
    bound = [source.stored_side] if source.stored_side else []
    groups = _groups_digest(source)
    mapped = [] if mapping == PLAIN else [mapping]
    fingerprint = digest([*target.identity(classes), contents, *bound, *groups, *mapped])
    if not is_whole(store.url, fingerprint):  # A running job may be reading the one that is there.
        files = (
            file
            for split in splits
            for file in _parts(target, journal, store, record, split, bool(groups))
        )
        DATASET.write(dataset_folder(store, fingerprint), files, record)
    return fingerprint, record


def _images(source: Source, query: str) -> Iterator[StoredImage]:
    yield from map(StoredImage._make, source.database.execute(query))


def _groups_digest(source: Source) -> list[str]:
    """Nothing where each image is a group of its own."""
    query = "SELECT hex(file_sha256), group_id FROM {}_rows WHERE group_id NOT NULL ORDER BY rowid"
    groups = [source.database.execute(query.format(split)).fetchall() for split in source.splits]
    return [digest(groups)] if any(groups) else []


def _summary(target: "ImageTarget", journal: Journal, split: str) -> SplitRecord:
    fingerprint = hashlib.sha256()
    shards: dict[str, None] = {}
    counts = Counter[str]()
    for image in _images(target.source, f"SELECT * FROM {split}_rows ORDER BY rowid"):
        fingerprint.update(image.checksum + target.digest(image.position, image.class_name))
        shards[journal.shards[image.shard]] = None
        for name in target.counted_as(image):
            counts[name] += 1
    return SplitRecord(
        samples=target.source.count_samples(f"split = '{split}' AND problem = ''"),
        per_class=counts,
        fingerprint=fingerprint.hexdigest(),
        shards=tuple(shards),
    )


def _parts(
    target: "ImageTarget",
    journal: Journal,
    store: Folder,
    record: DatasetRecord,
    split: str,
    is_grouped: bool,
) -> Iterator[tuple[str, bytes]]:
    labels = _places(record.classes)
    numbers = _places(record.splits[split].shards)
    remaining = _images(target.source, f"SELECT * FROM {split}_rows ORDER BY rowid")
    for part, images in enumerate(iter(lambda: list(itertools.islice(remaining, PART_ROWS)), [])):
        table = [(0, numbers[journal.shards[each.shard]], *each[-len(PLACE) :]) for each in images]
        columns = dict(zip(INDEX_COLUMNS, np.array(table, np.int32).T.copy(), strict=True))
        checksums = b"".join(image.checksum for image in images)
        columns["file_sha256"] = np.frombuffer(checksums, np.uint8).reshape(-1, 32)
        if is_grouped:
            groups = [group_of(image.checksum, image.group_id) for image in images]
            columns["group"] = np.array(groups, np.uint64)
        columns |= target.columns(images, labels)
        yield f"{split}.{part:05}.safetensors", safetensors.numpy.save(columns)
        urls = [target.source.url(to_node((image.volume, image.path))) for image in images]
        yield f"{split}.{part:05}.files.json", json.dumps(without_store(urls, store.url)).encode()


def _places(names: Sequence[str]) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}
