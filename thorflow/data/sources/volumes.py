"""Where bytes lie: on a file system, in an archive, or as records of one file."""

import contextlib
import os
import posixpath
import re
import threading
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Protocol

from thorflow.errors import InputError
from thorflow.storage.urls import is_local, locate

FOLDER = -1
_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
_CHANGE_MARKS = (
    "ETag",
    "etag",
    "md5Hash",
    "CRC",
    "mtime",
    "LastModified",
    "Last-Modified",
    "created",
)


class FileNode(NamedTuple):
    """A file or folder."""

    volume: int
    path: str
    size: int = FOLDER
    stamp: str = ""
    """Changes when the file does. Empty if the file system gives nothing of the kind."""
    offset: int = 0
    content: bytes | None = None
    """Of a label that was read along with its archive's headers."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_folder(self) -> bool:
        return self.size == FOLDER


class Volume(Protocol):
    def url(self, path: str) -> str: ...

    def read(self, node: FileNode) -> bytes:
        """Any thread may call this."""


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


class Files:
    """An fsspec file system."""

    def __init__(self, url: str) -> None:
        self.filesystem = locate(url)[0]
        self.is_local = is_local(self.filesystem)
        self.chain = "" if self.is_local else "".join(re.findall("::.*", url))
        # These file systems leave the machine's name out of their paths.
        self.server = "".join(re.findall("^(?:sftp|ssh|ftp|smb)://[^/]*", url))
        # Object stores take many requests at once. Others, such as a tar file, have one position.
        parallel = self.is_local or self.filesystem.async_impl
        self._lock = contextlib.nullcontext() if parallel else threading.Lock()

    def url(self, path: str) -> str:
        if self.is_local or self.server:
            return self.server + path
        return self.filesystem.unstrip_protocol(path) + self.chain

    def read(self, node: FileNode) -> bytes:
        # A named pipe has no size either, and reading it would never end.
        if self.is_local and not node.size and os.path.exists(node.path):
            return b""
        return self.read_range(node.path, None, None)

    def read_range(self, path: str, start: int | None, end: int | None) -> bytes:
        with self._lock:
            return self.filesystem.cat_file(path, start=start, end=end)

    def describe(self, path: str) -> tuple[int, str] | None:
        """The size and stamp, or None if there is nothing."""
        try:
            with self._lock:
                return _facts(self.filesystem.info(path)) if path else (FOLDER, "")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entries(self, path: str) -> Iterator[tuple[str, int, str]]:
        """Each one's name, size and stamp."""
        try:
            for entry in self._on_disk(path) if self.is_local else self._elsewhere(path):
                if not is_junk(entry[0]):
                    yield entry
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError as error:
            raise InputError(f"Can't list {self.url(path)}: permission denied.") from error

    def _on_disk(self, path: str) -> Iterator[tuple[str, int, str]]:
        # fsspec would hold a folder of a million files in memory.
        with os.scandir(path) as entries:
            for entry in entries:
                try:
                    facts = entry.stat()
                except OSError:  # A link that leads nowhere.
                    yield entry.name, 0, "broken"
                    continue
                if entry.is_dir():
                    yield entry.name, FOLDER, ""
                else:
                    yield entry.name, facts.st_size, f"{facts.st_mtime_ns}/{facts.st_ctime_ns}"

    def _elsewhere(self, path: str) -> Iterator[tuple[str, int, str]]:
        for info in self.filesystem.ls(path, detail=True):
            if (child := info["name"].rstrip("/")) != path:
                yield posixpath.basename(child), *_facts(info)


def _facts(info: dict[str, Any]) -> tuple[int, str]:
    if info["type"] == "directory":
        return FOLDER, ""
    return info.get("size") or 0, "/".join(str(info[m]) for m in _CHANGE_MARKS if info.get(m))


@dataclass(frozen=True)
class Span:
    """A stretch of a file, which can be read at any place."""

    files: Files
    path: str
    start: int
    size: int

    def read(self, offset: int, size: int) -> bytes:
        start = self.start + offset
        size = min(size, self.size - offset)
        return self.files.read_range(self.path, start, start + size) if size > 0 else b""

    def copy_to(self, file: IO[bytes]) -> None:
        for offset in range(0, self.size, 2**24):
            file.write(self.read(offset, 2**24))

    def open(self) -> IO[bytes]:
        file = self.files.filesystem.open(self.path, "rb")
        file.seek(self.start)
        return file


@dataclass(frozen=True)
class Members:
    """Those of a tar file, or the records of a binary one."""

    prefix: str
    span: Span
    to_image_file: Callable[[bytes], bytes] = bytes

    def url(self, path: str) -> str:
        return self.prefix + path

    def read(self, node: FileNode) -> bytes:
        return self.to_image_file(self.span.read(node.offset, node.size))


@dataclass(frozen=True)
class Zip:
    prefix: str
    archive: zipfile.ZipFile

    def url(self, path: str) -> str:
        return self.prefix + path

    def read(self, node: FileNode) -> bytes:
        with self.open(node) as member:
            return member.read(node.size + 1)

    def open(self, node: FileNode) -> IO[bytes]:
        return self.archive.open(self.archive.filelist[node.offset])
