"""Checks the files of one split in parallel, and packs the sound ones into shards."""

import hashlib
import os
import posixpath
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import INDEX_COLUMNS
from thorflow.data.earlier import Earlier, StoredImage
from thorflow.data.images import UnreadableImage, check_file_size, decode_rgb
from thorflow.data.listing import SourceFile
from thorflow.data.shards import Shards
from thorflow.distributed.plan import usable_cores
from thorflow.store.folder import Folder

RAW_SIDE = 64
"""Images no higher and no wider than this are stored decoded."""
SHARD_BYTES = 64 * 2**20
SHARD_IMAGES = 4096


class _Image(NamedTuple):
    stored: bytes
    height: int
    width: int
    raw: bool
    file_sha256: bytes


@dataclass
class PackedSplit:
    files: list[SourceFile] = field(default_factory=list)
    unreadable: list[tuple[SourceFile, str]] = field(default_factory=list)
    shards: dict[str, int] = field(default_factory=dict)
    """Each one's checksum and number."""
    files_read: int = 0
    places: array = field(default_factory=lambda: array("q"))
    file_checksums: bytearray = field(default_factory=bytearray)

    def add(self, file: SourceFile, image: StoredImage) -> None:
        self.places.extend((self.shards.setdefault(image.shard, len(self.shards)), *image.place))
        self.file_checksums += image.file_sha256
        self.files.append(file)

    def fingerprint(self) -> str:
        """Depends on the images' bytes, classes and order, not on paths or times."""
        fingerprint = hashlib.sha256(self.file_checksums)
        for file in self.files:
            fingerprint.update(f"{file.class_name}\0".encode())
        return fingerprint.hexdigest()

    def index(self, classes: list[str]) -> bytes:
        labels: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
        places = np.array(self.places).reshape(len(self.files), -1).T.copy()
        columns = dict(zip(INDEX_COLUMNS[1:], places, strict=True))
        columns["label"] = np.array([labels[file.class_name] for file in self.files], np.int64)
        columns["file_sha256"] = np.array(self.file_checksums, np.uint8).reshape(-1, 32)
        return safetensors.numpy.save(columns)


def pack_split(
    source: Folder,
    files: list[SourceFile],
    shards: Shards,
    earlier: Earlier,
    advance: Callable[[int], None],
) -> PackedSplit:
    """Memory holds the images of one shard at a time."""
    packed = PackedSplit()
    # Threads suffice: Pillow, hashing and reading all release the interpreter's lock.
    with ThreadPoolExecutor(_threads(source)) as pool:
        for group, new in _shard_groups(files, earlier):
            fresh = _store_shard(list(pool.map(partial(_check, source), new)), shards)
            for file in group:
                image = earlier.find(file) or next(fresh)
                if isinstance(image, str):
                    packed.unreadable.append((file, image))
                else:
                    packed.add(file, image)
            packed.files_read += len(new)
            advance(len(group))
    return packed


def _store_shard(images: list[_Image | str], shards: Shards) -> Iterator[StoredImage | str]:
    data = b"".join(image.stored for image in images if isinstance(image, _Image))
    checksum, offset = shards.add(data) if data else "", 0
    for image in images:
        if isinstance(image, str):
            yield image
        else:
            place = [offset, len(image.stored), image.height, image.width, image.raw]
            yield StoredImage(checksum, place, image.file_sha256)
            offset += len(image.stored)


def _threads(source: Folder) -> int:
    if source.is_local:
        return min(usable_cores(), 16)
    # Object stores take many requests at once. Others, such as a tar file, have one position.
    return 16 if source.filesystem.async_impl else 1


def _shard_groups(
    files: list[SourceFile], earlier: Earlier
) -> Iterator[tuple[list[SourceFile], list[SourceFile]]]:
    """Stretches of the files, each with its new ones, which fill a shard."""
    start = size = 0
    new: list[SourceFile] = []
    for end, file in enumerate(files, 1):
        if earlier.find(file) is None:
            new.append(file)
            size += file.size
        if size >= SHARD_BYTES or len(new) == SHARD_IMAGES or end == len(files):
            yield files[start:end], new
            start, size, new = end, 0, []


def _check(source: Folder, file: SourceFile) -> _Image | str:
    """The image, or the reason why it can't be used."""
    if file.class_name is None:
        return "not in a class folder"
    path = posixpath.join(source.path, file.path)
    try:
        check_file_size(file.size)
        # A named pipe has no size either, and reading it would never end.
        empty = source.is_local and not file.size and os.path.exists(path)
        data = b"" if empty else source.filesystem.cat_file(path)
        pixels = decode_rgb(data)
    except UnreadableImage as error:
        return str(error)
    except FileNotFoundError:
        return "the file is missing"
    except PermissionError:
        return "permission denied"
    height, width, _ = pixels.shape
    raw = max(height, width) <= RAW_SIDE
    stored = pixels.tobytes() if raw else data
    return _Image(stored, height, width, raw, hashlib.sha256(data).digest())
