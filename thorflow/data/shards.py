"""Shards: the bytes of many images end to end, stored under their SHA-256."""

import mmap
import os
import threading
from collections import OrderedDict, defaultdict
from pathlib import Path

from thorflow.data.cache import ShardCache
from thorflow.settings import CacheSettings
from thorflow.storage.bundle import read_verified
from thorflow.storage.document import sha256
from thorflow.storage.folder import Folder

# Each mapping holds a file descriptor, and a large dataset has thousands of shards.
_MAPPED_SHARDS = 256


def add_shard(store: Folder, data: bytes) -> str:
    checksum = sha256(data)
    (store / "shards").write(checksum, data)
    return checksum


def stored_shards(store: Folder) -> set[str]:
    return set((store / "shards").children())


def is_damaged(store: Folder, checksum: str) -> bool:
    data = (store / "shards").read(checksum)
    return data is not None and sha256(data) != checksum


class Shards:
    """Reads them, each verified at first use. Any thread may call it."""

    def __init__(self, store: Folder, settings: CacheSettings) -> None:
        self._folder = store / "shards"
        self._mapping = settings.access != "disk"
        in_place = store.is_local and settings.access != "memory"
        self._cache = None if in_place else ShardCache(settings)
        self._verified: dict[str, Path] = {}
        self._maps: OrderedDict[str, mmap.mmap] = OrderedDict()
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._maps_lock = threading.Lock()

    def read(self, checksum: str, offset: int, length: int) -> bytes:
        if view := self._maps.get(checksum):
            return view[offset : offset + length]
        while True:
            try:
                with self.fetch(checksum).open("rb") as file:
                    if self._mapping:
                        return self._map(checksum, file.fileno())[offset : offset + length]
                    return os.pread(file.fileno(), length, offset)
            except FileNotFoundError:  # Another rank has just evicted it.
                continue

    def fetch(self, checksum: str) -> Path:
        """A verified copy on this machine."""
        with self._locks[checksum]:
            if not (checksum in self._verified and self._verified[checksum].exists()):
                if self._cache:
                    self._verified[checksum] = self._cache.get(checksum, self._download)
                else:
                    self._download(checksum)
                    self._verified[checksum] = Path(self._folder.path, checksum)
            return self._verified[checksum]

    def can_hold(self, size: int) -> bool:
        return self._cache is None or size <= self._cache.limit()

    def _map(self, checksum: str, descriptor: int) -> mmap.mmap:
        view = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        with self._maps_lock:
            # An evicted file takes up room for as long as it is mapped.
            for old in [name for name in self._maps if not self._verified[name].exists()]:
                del self._maps[old]
            self._maps[checksum] = view
            if len(self._maps) > _MAPPED_SHARDS:
                self._maps.popitem(last=False)
        return view

    def _download(self, checksum: str) -> bytes:
        return read_verified(self._folder.url_of(checksum), checksum)
