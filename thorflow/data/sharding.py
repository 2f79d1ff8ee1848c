"""Checks a listing's new files in parallel, and packs the sound ones into shards."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol

from thorflow.cluster.plan import usable_cores
from thorflow.data.images import UnreadableImage, check_file_size, decode_rgb, shrunk_to_jpeg
from thorflow.data.journal import Journal
from thorflow.data.shards import add_shard
from thorflow.data.sources.catalog import DAMAGE, Catalog, to_node
from thorflow.data.sources.samples import printable
from thorflow.data.sources.volumes import FileNode, Files
from thorflow.storage.folder import Folder

RAW_SIDE = 64
"""Images no higher and no wider than this are stored decoded."""
SHARD_BYTES = 64 * 2**20
SHARD_IMAGES = 4096
# Training images are stored shuffled, so that any stretch of them is a fair sample.
ORDER = "CASE split WHEN 'train' THEN name_digest ELSE 0 END, samples.rowid"
MISSING, FORBIDDEN = "the file is missing", "permission denied"
_REMOTE_REQUESTS = 16


class _Image(NamedTuple):
    stored: bytes
    height: int
    width: int
    raw: bool
    file_sha256: bytes


class Packable(Protocol):
    """A source's images, in a table `samples` like that of `Listing`."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def stored_side(self) -> int | None: ...

    def count(self, where: str) -> int: ...


def pack(
    listing: Packable, journal: Journal, store: Folder, report: Callable[[int, int], None]
) -> int:
    """Returns how many files it read. Memory holds the images of one shard at a time."""
    catalog, database = listing.catalog, listing.catalog.database
    database.execute(
        "CREATE TABLE new AS SELECT split, key, volume, path, size, stamp, offset FROM samples "
        f"WHERE problem = '' AND key NOT IN (SELECT key FROM stored) ORDER BY split, {ORDER}"
    )
    database.execute("CREATE TABLE unreadable (key PRIMARY KEY, reason)")
    (new,) = database.execute("SELECT count(*) FROM new").fetchone()
    total = listing.count("problem = ''")
    done = total - new
    remote = any(isinstance(each, Files) and not each.is_local for each in catalog.volumes)
    # Threads suffice: Pillow, hashing and reading all release the interpreter's lock.
    with ThreadPoolExecutor(_REMOTE_REQUESTS if remote else min(usable_cores(), 32)) as pool:
        for split, group in _shard_groups(database.execute("SELECT * FROM new ORDER BY rowid")):
            check = partial(_check, catalog, listing.stored_side if split == "train" else None)
            images = dict(zip(group, pool.map(check, group.values()), strict=True))
            _store_shard({k: i for k, i in images.items() if isinstance(i, _Image)}, journal, store)
            reasons = [
                (k, printable(reason)) for k, reason in images.items() if isinstance(reason, str)
            ]
            database.executemany("INSERT OR IGNORE INTO unreadable VALUES (?, ?)", reasons)
            del images
            report(done := done + len(group), total)
    if done < total:  # A file that is listed twice is read once.
        report(total, total)
    database.execute(
        "UPDATE samples SET problem = (SELECT reason FROM unreadable WHERE key = samples.key) "
        "WHERE problem = '' AND key IN (SELECT key FROM unreadable)"
    )
    return new


def _shard_groups(rows: Iterator[tuple[Any, ...]]) -> Iterator[tuple[str, dict[bytes, FileNode]]]:
    group: dict[bytes, FileNode] = {}
    size, last_split = 0, ""
    for split, key, *place in rows:
        if group and (split != last_split or size >= SHARD_BYTES or len(group) == SHARD_IMAGES):
            yield last_split, group
            group, size = {}, 0
        group[key] = to_node(tuple(place))
        size, last_split = size + group[key].size, split
    if group:
        yield last_split, group


def _store_shard(images: dict[bytes, _Image], journal: Journal, store: Folder) -> None:
    rows, offset = [], 0
    for key, image in images.items():
        rows.append(
            (
                key,
                image.file_sha256,
                offset,
                len(image.stored),
                image.height,
                image.width,
                image.raw,
            )
        )
        offset += len(image.stored)
    if rows:
        journal.add(add_shard(store, b"".join(image.stored for image in images.values())), rows)


def _check(catalog: Catalog, stored_side: int | None, node: FileNode) -> _Image | str:
    """The image, or the reason why it can't be used."""
    try:
        check_file_size(node.size)
        data = catalog.read(node)
        pixels = decode_rgb(data)
    except (UnreadableImage, NotImplementedError, *DAMAGE) as error:
        return str(error) or "its archive is damaged"
    except FileNotFoundError:
        return MISSING
    except PermissionError:
        return FORBIDDEN
    checksum = hashlib.sha256(data).digest()
    if stored_side and min(pixels.shape[:2]) > stored_side:
        data, height, width = shrunk_to_jpeg(pixels, stored_side)
        return _Image(data, height, width, False, checksum)
    height, width, _ = pixels.shape
    raw = max(height, width) <= RAW_SIDE
    return _Image(pixels.tobytes() if raw else data, height, width, raw, checksum)
