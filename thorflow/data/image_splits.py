"""From a table of listed images to stored ones, each with its group and its side.

In the table `samples`, `key` changes when the file does,
and `name_digest` is a random number for each image that follows from its class and name alone.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from thorflow.data.copies.index import CopyIndex
from thorflow.data.copies.placed import PLACED
from thorflow.data.dataset import PreparedDataset
from thorflow.data.group_names import GroupNames
from thorflow.data.groups import NO_NAME, group_ids
from thorflow.data.hashing import file_id
from thorflow.data.holdout.choice import TooFewGroups, count_leaks, hold_out
from thorflow.data.holdout.dealing import NEW, deal
from thorflow.data.holdout.memory import sides_by_name
from thorflow.data.journal import KEY_BYTES, PLACE, Journal
from thorflow.data.ledger import counted
from thorflow.data.pixel_checks import choose_mapping, refuse_blank
from thorflow.data.pixel_mapping import FixedMapping
from thorflow.data.samples import Samples
from thorflow.data.sharding import pack, readers
from thorflow.data.sources.catalog import to_bytes, to_node
from thorflow.data.sources.samples import Sample, printable
from thorflow.data.sources.source import Source
from thorflow.storage.folder import Folder

_ROW = np.dtype(
    [("rowid", "i8"), ("is_val", "?"), ("label", "i4"), ("name_digest", "i8"), ("name", "<u8"),
     ("original", "<u8"), *PLACED.descr]
)  # fmt: skip

log = logging.getLogger(__name__)


class StoredImages(NamedTuple):
    journal: Journal
    duplicates: int
    """Validation images with a copy or their group in training."""
    disputed: int
    """Groups of copies whose classes differ."""
    mapping: FixedMapping


def create_samples(source: Source, samples: Iterable[Sample], by_class: bool = True) -> None:
    """Without `by_class`, a relabelled image keeps its `name_digest`."""
    names = GroupNames(source)

    def row(sample: Sample) -> tuple[Any, ...]:
        node = sample.node
        name = sample.class_name
        identity = to_bytes(f"{source.url(node)}\0{node.size}\0{node.stamp}")
        # Without a stamp nothing shows that a file is unchanged, so its key is never seen again.
        salt = b"" if node.stamp else to_bytes(str(source.scratch))
        key = hashlib.sha256(identity + salt).digest()[:KEY_BYTES]
        named = to_bytes(f"{name if by_class else ''}/{node.name}")
        name_digest = int.from_bytes(hashlib.sha256(named).digest()[:7])
        place = node.volume, to_bytes(node.path), *node[2:5]
        texts = map(printable, (sample.line, sample.problem))
        groups = map(_signed, (names.of(sample), names.original_of(sample)))
        return sample.split, name, name_digest, key, *texts, *place, *groups

    source.database.execute(
        "CREATE TABLE samples (split, class, name_digest, key, line, problem, "
        "volume, path, size, stamp, offset, group_name, original, group_id)"
    )
    query = f"INSERT INTO samples VALUES ({'?, ' * 13}NULL)"
    source.database.executemany(query, map(row, samples))


def check_group_names(source: Source) -> None:
    query = "SELECT count(*), volume, min(path) FROM samples WHERE problem = '' AND group_name = 0"
    unnamed, *place = source.database.execute(query).fetchone()
    if unnamed:
        example = source.shown(to_node((*place, 0)))
        GroupNames(source).account(source.count_samples("problem = ''"), unnamed, example)


def store_images(
    source: Source,
    store: Folder,
    report: Callable[[int, int], None],
    check_losses: Callable[[], object],
) -> StoredImages:
    """Sets `group_id` where it is not the image's own id, and holds some out if none is.
    `check_losses` is called once it is known which images can't be read."""
    journal = Journal(source.database, store, source.location)
    holds_out = not source.count_samples("split = 'val'")
    if stored_side := source.stored_side:
        _store_apart(source, "train", str(stored_side))
        source.ledger.decide(
            f"Training images are stored with a shorter side of at most {stored_side} px."
        )
    with readers(source) as pool:
        index = CopyIndex(store)
        total = source.count_samples("problem = ''")
        if (read := pack(source, journal, store, pool, report, index.add)) < total:
            log.info("Read %d new or changed files of %d.", read, total)
        check_losses()
        rows, classes = _stored_rows(source)
        placed = rows[list(PLACED.names or ())].astype(PLACED)
        mapping = choose_mapping(source, journal)
        refuse_blank(source, store, journal, placed, mapping)
        links = index.links(placed, journal.shards, pool)
        del index, placed
        copies = group_ids(rows["id"], np.concatenate([links, _same_originals(rows)]))
        samples = _grouped(source, rows, classes, copies)
        is_val = rows["is_val"]
        if holds_out:
            is_val = _hold_out(source, store, samples, rows, links)
            # At full size and in shards of their own, so that an evaluation fetches no others.
            _store_apart(source, "val", "held out")
            pack(source, journal, store, pool)
    duplicates = count_leaks(samples, is_val, "image", source.ledger)
    labelled = np.unique(np.stack([copies, samples.labels.astype(np.uint64)], 1), axis=0)[:, 0]
    disputed = len(np.unique(labelled[1:][labelled[1:] == labelled[:-1]]))
    return StoredImages(journal, duplicates, disputed, mapping)


def group_of(checksum: bytes, group_id: int | None) -> int:
    """From the columns `file_sha256` and `group_id`."""
    return file_id(checksum) if group_id is None else group_id % 2**64


def _stored_rows(source: Source) -> tuple[np.ndarray, tuple[str, ...]]:
    """The usable images, and their classes."""
    query = (
        "SELECT samples.rowid, split = 'val', class, name_digest, group_name, original, "
        f"file_sha256, shard, {', '.join(f'stored.{name}' for name in PLACE)} "
        "FROM samples JOIN stored USING (key) WHERE problem = '' ORDER BY 1"
    )
    query_classes = "SELECT DISTINCT class FROM samples WHERE problem = '' ORDER BY 1"
    labels = {name: n for n, (name,) in enumerate(source.database.execute(query_classes))}
    rows = (
        (rowid, is_val, labels[name], digest, group % 2**64, original % 2**64,
         file_id(checksum), *place)
        for rowid, is_val, name, digest, group, original, checksum, *place
        in source.database.execute(query)
    )  # fmt: skip
    return np.fromiter(rows, _ROW), tuple(labels)


def _same_originals(rows: np.ndarray) -> np.ndarray:
    """As links. They hold for this source only, since they come from names."""
    named = np.sort(rows[rows["original"] != NO_NAME], order="original")
    pairs = np.stack([named["id"][1:], named["id"][:-1]], 1)
    return pairs[named["original"][1:] == named["original"][:-1]]


def _grouped(
    source: Source, rows: np.ndarray, classes: tuple[str, ...], copies: np.ndarray
) -> Samples:
    groups = group_ids(copies, names=rows["name"])
    is_joined = groups != rows["id"]
    changes = zip(
        groups.view("i8")[is_joined].tolist(), rows["rowid"][is_joined].tolist(), strict=True
    )
    source.database.executemany("UPDATE samples SET group_id = ? WHERE rowid = ?", changes)
    sizes = np.unique(copies, return_counts=True)[1]
    if len(sizes := sizes[sizes > 1]):
        source.ledger.decide(
            f"{sizes.sum():,} images are copies or neighbouring frames of "
            f"{counted(len(sizes), 'photo')}. The largest group has {sizes.max():,}."
        )
    if source.settings.group_by:
        found = counted(len(np.unique(groups)), "group")
        source.ledger.decide(f"With data.group_by, the images form {found}.")
    return Samples(rows["id"], rows["label"], classes, group_ids=groups)


def _hold_out(
    source: Source, store: Folder, samples: Samples, rows: np.ndarray, links: np.ndarray
) -> np.ndarray:
    former = sides_by_name(store, source.location, source.settings, rows["name_digest"])
    settings = source.settings
    try:
        is_val = hold_out(samples, store, settings, source.ledger, "image", _ids_in, links, former)
    except TooFewGroups as error:
        # Only a dataset has a report, in which its owner can see the copies.
        singly = Samples(samples.ids, samples.labels, samples.classes)
        sides = np.full(len(samples), NEW)
        is_val = deal(singly, sides, settings.validation_share, settings.split_seed).is_val
        if settings.group_by or not is_val.any():
            raise
        source.ledger.refusal = str(error)
        source.ledger.warn(f"{error} No run will train on it.")
    held = zip(rows["rowid"][is_val].tolist())
    source.database.executemany("UPDATE samples SET split = 'val' WHERE rowid = ?", held)
    return is_val


def _ids_in(dataset: PreparedDataset, split: str) -> np.ndarray:
    return dataset.samples(split).ids if dataset.has_images(split) else np.zeros(0, np.uint64)


def _store_apart(source: Source, split: str, mark: str) -> None:
    """Gives the split's files other keys, so that they are packed for themselves."""

    def marked(key: bytes) -> bytes:
        return hashlib.sha256(key + mark.encode()).digest()[:KEY_BYTES]

    source.database.create_function("marked", 1, marked)
    source.database.execute("UPDATE samples SET key = marked(key) WHERE split = ?", [split])


def _signed(digest: int) -> int:
    """As SQLite holds it."""
    return digest - 2**64 * (digest >= 2**63)
