"""Shards: the bytes of many images end to end, stored under their SHA-256."""

import functools
import mmap
import threading
from collections import defaultdict
from pathlib import Path

from platformdirs import user_cache_path

from thorflow.errors import CorruptError
from thorflow.store.bundle import read_verified
from thorflow.store.document import sha256
from thorflow.store.folder import Folder

# Each mapping holds a file descriptor, and a large dataset has thousands of shards.
_MAPPED_SHARDS = 128


class Shards:
    def __init__(self, store: Folder) -> None:
        self._folder = store / "shards"
        self._verified: dict[str, Path] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self.view = functools.lru_cache(_MAPPED_SHARDS)(self._map)

    def add(self, data: bytes) -> str:
        checksum = sha256(data)
        self._folder.write(checksum, data)
        return checksum

    def delete(self, checksum: str) -> None:
        self._folder.delete(checksum)

    def stored(self) -> set[str]:
        return set(self._folder.children())

    def _map(self, checksum: str) -> mmap.mmap:
        with self._locks[checksum]:
            if checksum not in self._verified:
                self._verified[checksum] = self._fetch(checksum)
        with self._verified[checksum].open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _fetch(self, checksum: str) -> Path:
        """A verified copy on this machine."""
        if self._folder.is_local:
            self._read(checksum)
            return Path(self._folder.path, checksum)
        cache = Folder(str(user_cache_path("thorflow") / "shards"))
        if sha256(cache.read(checksum) or b"") != checksum:
            cache.write(checksum, self._read(checksum))
        return Path(cache.path, checksum)

    def _read(self, checksum: str) -> bytes:
        try:
            return read_verified(self._folder.url_of(checksum), checksum)
        except CorruptError as error:
            raise CorruptError(f"{error} Delete it, and the next run writes it anew.") from error
