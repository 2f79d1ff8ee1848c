"""Checks a listing's new files in parallel, and packs the sound ones into shards."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thorflow.cluster.plan import usable_cores
from thorflow.data.copies.fingerprints import fingerprints_of, thumbnail
from thorflow.data.copies.placed import PLACED
from thorflow.data.hashing import file_id
from thorflow.data.images import (
    UnreadableImage,
    check_file_size,
    decode_rgb,
    examine,
    shrunk_to_jpeg,
)
from thorflow.data.journal import Journal
from thorflow.data.pixel_mapping import EACH_ITS_OWN, PLAIN, Traits
from thorflow.data.shards import add_shard
from thorflow.data.sources.catalog import DAMAGE, Catalog, to_node
from thorflow.data.sources.samples import printable
from thorflow.data.sources.source import Source
from thorflow.data.sources.volumes import FileNode, Files
from thorflow.storage.folder import Folder

RAW_SIDE = 64
"""Images no higher and no wider than this are stored decoded."""
SHARD_BYTES = 64 * 2**20
SHARD_IMAGES = 4096
# Training images are stored shuffled, so that any stretch of them is a fair sample.
ORDER = "CASE split WHEN 'train' THEN name_digest ELSE 0 END, samples.rowid"
MISSING = "the file is missing"
FORBIDDEN = "permission denied"
_REMOTE_REQUESTS = 16
_TASKS = 128
"""For each shard."""


class _Image(NamedTuple):
    stored: bytes
    height: int
    width: int
    raw: bool
    file_sha256: bytes
    thumbnail: np.ndarray
    traits: Traits


Packed = Callable[[np.ndarray, Sequence[str], np.ndarray], None]
"""Takes a shard's images, its checksum and their fingerprints."""


def readers(catalog: Catalog) -> Executor:
    """Threads suffice: Pillow, OpenCV, hashing and reading all release the interpreter's lock."""
    remote = any(isinstance(each, Files) and not each.is_local for each in catalog.volumes)
    return ThreadPoolExecutor(_REMOTE_REQUESTS if remote else min(usable_cores(), 32))


def pack(
    source: Source,
    journal: Journal,
    store: Folder,
    pool: Executor,
    report: Callable[[int, int], None] = lambda done, total: None,
    packed: Packed = lambda images, shards, fingerprints: None,
) -> int:
    """Returns how many files it read. Memory holds the images of one shard at a time."""
    database = source.database
    database.execute(
        "DELETE FROM stored WHERE NOT is_examined AND key IN (SELECT key FROM samples "
        "WHERE lower(substr(CAST(path AS TEXT), -4)) IN ('.png', '.tif', 'tiff', 'webp', '.pgm'))"
    )
    database.execute(
        "CREATE TABLE new AS SELECT split, key, volume, path, size, stamp, offset FROM samples "
        f"WHERE problem = '' AND key NOT IN (SELECT key FROM stored) ORDER BY split, {ORDER}"
    )
    database.execute("CREATE TABLE unreadable (key PRIMARY KEY, reason)")
    (new,) = database.execute("SELECT count(*) FROM new").fetchone()
    total = source.count_samples("problem = ''")
    done = total - new
    for split, group in _shard_groups(database.execute("SELECT * FROM new ORDER BY rowid")):
        check = partial(_check, source, source.stored_side if split == "train" else None)
        images = dict(zip(group, _in_batches(pool, check, list(group.values())), strict=True))
        if sound := {key: image for key, image in images.items() if isinstance(image, _Image)}:
            _store_shard(sound, journal, store, packed)
        reasons = [
            (k, printable(reason)) for k, reason in images.items() if isinstance(reason, str)
        ]
        database.executemany("INSERT OR IGNORE INTO unreadable VALUES (?, ?)", reasons)
        del images, sound
        report(done := done + len(group), total)
    if done < total:  # A file that is listed twice is read once.
        report(total, total)
    database.execute(
        "UPDATE samples SET problem = (SELECT reason FROM unreadable WHERE key = samples.key) "
        "WHERE problem = '' AND key IN (SELECT key FROM unreadable)"
    )
    database.executescript("DROP TABLE new; DROP TABLE unreadable")
    return new


def _in_batches(
    pool: Executor, check: Callable[[FileNode], _Image | str], nodes: list[FileNode]
) -> Iterator[_Image | str]:
    """Handing a task to a thread takes a good part of the time that a small image does."""
    size = -(-len(nodes) // _TASKS)
    batches = (nodes[start : start + size] for start in range(0, len(nodes), size))
    return itertools.chain.from_iterable(pool.map(lambda batch: list(map(check, batch)), batches))


def _shard_groups(rows: Iterator[tuple[Any, ...]]) -> Iterator[tuple[str, dict[bytes, FileNode]]]:
    group: dict[bytes, FileNode] = {}
    size = 0
    last_split = ""
    for split, key, *place in rows:
        if group and (split != last_split or size >= SHARD_BYTES or len(group) == SHARD_IMAGES):
            yield last_split, group
            group = {}
            size = 0
        group[key] = to_node(tuple(place))
        size = size + group[key].size
        last_split = split
    if group:
        yield last_split, group


def _store_shard(
    images: dict[bytes, _Image], journal: Journal, store: Folder, packed: Packed
) -> None:
    rows = []
    offset = 0
    for key, image in images.items():
        length = len(image.stored)
        rows.append((key, image.file_sha256, offset, length, image.height, image.width, image.raw))
        offset += length
    shard = add_shard(store, b"".join(image.stored for image in images.values()))
    journal.add(shard, rows, {key: image.traits for key, image in images.items()})
    placed = np.array([(file_id(row[1]), 0, *row[2:]) for row in rows], PLACED)
    packed(placed, [shard], fingerprints_of([image.thumbnail for image in images.values()]))


def _check(catalog: Catalog, stored_side: int | None, node: FileNode) -> _Image | str:
    """The image, or the reason why it can't be used."""
    try:
        check_file_size(node.size)
        data = catalog.read(node)
        traits = examine(data)
        pixels = decode_rgb(data, EACH_ITS_OWN if traits.needs_mapping else PLAIN)
    except (UnreadableImage, NotImplementedError, *DAMAGE) as error:
        return str(error) or "its archive is damaged"
    except FileNotFoundError:
        return MISSING
    except PermissionError:
        return FORBIDDEN
    checksum = hashlib.sha256(data).digest()
    height, width, _ = pixels.shape
    raw = False
    # Each model maps these by its own range and background, so their files stay whole.
    if not traits.needs_mapping:
        if stored_side and min(height, width) > stored_side:
            data, height, width = shrunk_to_jpeg(pixels, stored_side)
        elif raw := max(height, width) <= RAW_SIDE:
            data = pixels.tobytes()
    return _Image(data, height, width, raw, checksum, thumbnail(pixels), traits)
