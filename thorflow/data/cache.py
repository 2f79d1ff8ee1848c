"""A machine's copies of shards: bounded, and shared by its ranks, which download each once."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from thorflow.errors import InputError
from thorflow.settings import CacheSettings
from thorflow.storage.document import sha256
from thorflow.storage.user_cache import REMEDY, cache_root, describe_unwritable

SHARED_MEMORY = Path("/dev/shm")
_MOST_OF_THE_ROOM = 0.8
# A full disk is not among them: it may pass, so it is retried.
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENOENT)


class ShardCache:
    def __init__(self, settings: CacheSettings) -> None:
        self._gigabytes = settings.gigabytes
        self._folder = cache_root() / "shards"
        self._remedy = REMEDY
        if settings.access == "memory":
            self._folder = SHARED_MEMORY / f"thorflow-{os.getuid()}"
            self._remedy = "Make it writable, or set cluster.cache.access to mapped."
        with self._writing():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._folder.stat().st_uid != os.getuid():
            raise InputError(f"The cache {self._folder} belongs to another user.")

    def get(self, checksum: str, download: Callable[[str], bytes]) -> Path:
        path = self._folder / checksum
        with self._locked(checksum[:2]):
            with self._writing(), contextlib.suppress(FileNotFoundError):
                if sha256(path.read_bytes()) == checksum:
                    os.utime(path)
                    return path
                path.unlink()  # Not overwritten: another rank may have it mapped.
            data = download(checksum)
            with self._locked("room"), self._writing():
                self._make_room(len(data))
                path.write_bytes(data)
        return path

    def limit(self) -> float:
        room = shutil.disk_usage(self._folder).free + sum(size for *_, size in self._files())
        return min(self._gigabytes * 1e9, _MOST_OF_THE_ROOM * room)

    def _make_room(self, size: int) -> None:
        files = sorted(self._files())
        excess = size + sum(size for *_, size in files) - self.limit()
        for _, path, freed in files:
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= freed

    def _files(self) -> Iterator[tuple[int, Path, int]]:
        for path in self._folder.glob("[!.]*"):
            with contextlib.suppress(FileNotFoundError):
                facts = path.stat()
                yield facts.st_mtime_ns, path, facts.st_size

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with self._writing():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)  # It may have been cleared.
            lock = (self._folder / f".{name}").open("w")
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _UNWRITABLE:
                raise
            raise InputError(describe_unwritable(self._folder, error, self._remedy)) from error
