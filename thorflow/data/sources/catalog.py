"""A source's files, with archives as folders. They are listed on demand into a scratch database,
so that memory does not grow with their number."""

import bz2
import contextlib
import gzip
import hashlib
import lzma
import os
import posixpath
import sqlite3
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, cast

from thorflow.data.sources import archives
from thorflow.data.sources.volumes import (
    FOLDER,
    FileNode,
    Files,
    Members,
    Span,
    Volume,
    Zip,
    is_junk,
)
from thorflow.errors import InputError
from thorflow.settings.source import encoding_named
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.urls import locate

MOST_DEPTH = 64
MOST_NESTED_ARCHIVES = 3
MOST_EXPANSION = 100
"""A compressed file may unpack to this many times its size, or to 1 GiB."""
DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
)
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ANY_SIZE = 2**32
_COLUMNS = "volume, path, size, stamp, offset, content"


class Catalog:
    def __init__(
        self, cleanup: contextlib.ExitStack, hidden: str = "", encoding: str = "utf-8"
    ) -> None:
        """`hidden` is the URL of a folder to leave out: the store may lie inside the source."""
        self._cleanup = cleanup
        self._hidden = hidden
        self.encoding = encoding
        self.scratch = cleanup.enter_context(scratch_folder())
        self.database = sqlite3.connect(self.scratch / "catalog")
        cleanup.callback(self.database.close)
        self.database.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            CREATE TABLE nodes (volume, folder, lower, path, size, stamp, offset, content,
                                PRIMARY KEY (volume, folder, lower, path)) WITHOUT ROWID;
        """)
        self.volumes: list[Volume] = []
        self._file_systems: dict[tuple[str, str], int] = {}
        self._entered: dict[FileNode, FileNode] = {}
        self.holders: dict[int, FileNode] = {}
        """The archive or file of records that each volume was made from."""
        self.consulted: dict[tuple[str, bool], str | None] = {}
        """For each URL that was looked at, or listed (True), a digest of what was there."""

    def add(self, volume: Volume, holder: FileNode | None = None) -> int:
        if holder:
            self.holders[len(self.volumes)] = holder
        self.volumes.append(volume)
        return len(self.volumes) - 1

    def scratch_file(self) -> IO[bytes]:
        return self._cleanup.enter_context(tempfile.TemporaryFile(dir=self.scratch))

    def url(self, node: FileNode) -> str:
        return self.volumes[node.volume].url(node.path)

    def read(self, node: FileNode) -> bytes:
        return node.content or self.volumes[node.volume].read(node)

    def at(self, url: str) -> FileNode | None:
        """On a file system, without listing the folder."""
        volume, path = self._locate(url)
        files = cast(Files, self.volumes[volume])
        facts = files.describe(path)
        self.consulted[files.url(path), False] = _digest([(path, *facts)] if facts else [])
        return FileNode(volume, path, *facts) if facts else None

    def is_unchanged(self, consulted: Iterable[tuple[str, bool, str | None]]) -> bool:
        """Whether what an earlier catalog consulted is as it was. It opens no file."""
        for url, listed, before in consulted:
            volume, path = self._locate(url)
            if listed:
                now = _digest(self._entries(volume, path))
            else:
                facts = cast(Files, self.volumes[volume]).describe(path)
                now = _digest([(path, *facts)] if facts else [])
            if now is None or now != before:
                return False
        return True

    def children(self, folder: FileNode) -> Iterator[FileNode]:
        return self._select(folder, "ORDER BY lower, path")

    def child(self, folder: FileNode, name: str) -> FileNode | None:
        """As on Windows, letter case counts only where two names differ by it."""
        found = list(self._select(folder, "AND lower = ?", to_bytes(name.lower())))
        exact = [node for node in found if node.name == name]
        return next(iter(found if len(found) == 1 else exact), None)

    def namesakes(self, folder: FileNode, stem: str) -> Iterator[FileNode]:
        """What has that name, a dot and any ending."""
        first, last = (to_bytes(stem.lower() + mark) for mark in "./")
        return self._select(folder, "AND lower > ? AND lower < ?", first, last)

    def below(self, archive: FileNode) -> Iterator[FileNode]:
        """All the files of an archive that was entered."""
        query = f"SELECT {_COLUMNS} FROM nodes WHERE volume = ? AND size >= 0"
        return map(to_node, self.database.execute(query, [archive.volume]))

    def walk(
        self,
        place: FileNode,
        enters: Callable[[FileNode], bool] = archives.is_place,
        on_error: Callable[[FileNode, Exception], None] | None = None,
        above: tuple[FileNode, ...] = (),
    ) -> Iterator[FileNode]:
        """All that lies below it, and that `enters` does not accept, in the order of the names."""
        try:
            self._check_nesting(place, above)
            children = self.children(self.enter(place))
        except (InputError, OSError) as error:
            if on_error is None:
                raise
            on_error(place, error)
            return
        for child in children:
            if enters(child):
                yield from self.walk(child, enters, on_error, (*above, place))
            else:
                yield child

    def _check_nesting(self, place: FileNode, above: tuple[FileNode, ...]) -> None:
        url = self.url(place)
        nested = sum(map(archives.is_archive, (*above, place)))
        if len(above) > MOST_DEPTH or nested > MOST_NESTED_ARCHIVES:
            raise InputError(
                f"{url} lies deeper than the limit of {MOST_DEPTH} folders "
                f"or {MOST_NESTED_ARCHIVES} archives."
            )
        if os.path.islink(url):
            outer = {os.path.realpath(self.url(folder)) for folder in above}
            if os.path.realpath(url) in outer:
                raise InputError(f"{url} is a link to a folder that holds it.")

    def enter(self, node: FileNode) -> FileNode:
        """A folder itself, or the top folder of an archive."""
        if node.is_folder:
            return node
        if node not in self._entered:
            try:
                self._entered[node] = FileNode(self._mount(node), "")
            except UnicodeError as error:
                raise InputError(
                    f"The names in {self.url(node)} are not {self.encoding.upper()} text. Set "
                    "data.encoding, such as to gbk or shift_jis, or to cp850 for a zip from "
                    "Windows in western Europe."
                ) from error
            except DAMAGE as error:
                raise InputError(f"The archive {self.url(node)} is damaged: {error}.") from error
        return self._entered[node]

    def span(self, node: FileNode) -> Span:
        """The file's bytes. If they are compressed, they are unpacked into the scratch folder."""
        volume = self.volumes[node.volume]
        url = self.url(node)
        if isinstance(volume, Zip):
            span = self._spooled(
                volume.open(node), url, volume.archive.filelist[node.offset].compress_size
            )
        elif isinstance(volume, Members):
            whole = volume.span
            span = Span(whole.files, whole.path, whole.start + node.offset, node.size)
        elif node.size or cast(Files, volume).is_local:
            span = Span(cast(Files, volume), node.path, 0, node.size)
        else:  # A web server that gives no size can only be read from start to end.
            span = self._spooled(cast(Files, volume).filesystem.open(node.path), url, _ANY_SIZE)
        for magic, unpack in _UNPACKERS.items():
            if node.name.lower().endswith(("gz", "bz2", "xz", "tar")) and span.read(
                0, 6
            ).startswith(magic):
                with self.whole(span).open() as file:
                    return self._spooled(unpack(file), url, span.size)
        return span

    def whole(self, span: Span) -> Span:
        """For a reader that goes on to the end of the file."""
        if not span.start:
            return span
        with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as copy:
            span.copy_to(copy.file)
        return Span(Files(copy.name), copy.name, 0, span.size)

    def _spooled(self, stream: IO[bytes], url: str, packed_size: int) -> Span:
        limit = max(2**30, MOST_EXPANSION * packed_size)
        with stream, tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as copy:
            try:
                while copy.write(stream.read(2**20)):
                    if copy.tell() > limit:
                        raise InputError(
                            f"{url} unpacks to more than {MOST_EXPANSION} times its size."
                        )
            except DAMAGE as error:
                raise InputError(f"{url} is damaged: {error}.") from error
            return Span(Files(copy.name), copy.name, 0, copy.tell())

    def _mount(self, node: FileNode) -> int:
        url = self.url(node)
        span = self.span(node)
        encoding = encoding_named(self.encoding)
        names = encoding and encoding.codec_info.name
        if node.name.lower().endswith(".zip"):
            file = self._cleanup.enter_context(self.whole(span).open())
            archive = zipfile.ZipFile(file, metadata_encoding=names)
            volume = self.add(Zip(f"{url}@/", archive), node)
            self._insert_members(archives.zip_members(volume, archive, url))
            return volume
        volume = self.add(Members(f"{url}@/", span), node)
        links = dict[str, str]()
        self._insert_members(archives.tar_members(volume, span, node.stamp, url, links, names))
        for path, target in links.items():
            folder, name = posixpath.split(target)
            found = self.child(FileNode(volume, folder), name) or FileNode(volume, path, 0)
            if found.is_folder:
                raise InputError(f"{url} holds a link to a folder, {path}. Pack the files instead.")
            self._insert_members(iter([found._replace(path=path)]))
        return volume

    def _insert_members(self, members: Iterator[FileNode]) -> None:
        wanted = (node for node in members if not any(map(is_junk, node.path.split("/"))))
        self._insert(archives.with_folders(wanted))

    def _insert(self, nodes: Iterable[FileNode]) -> None:
        def row(node: FileNode) -> tuple[Any, ...]:
            folder, _, name = node.path.rpartition("/")
            return node.volume, *map(to_bytes, (folder, name.lower(), node.path)), *node[2:]

        query = "INSERT OR REPLACE INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self.database.executemany(query, map(row, nodes))

    def _select(self, folder: FileNode, clause: str, *values: bytes) -> Iterator[FileNode]:
        files = self.volumes[folder.volume]
        if (
            isinstance(files, Files)
            and (key := (files.url(folder.path), True)) not in self.consulted
        ):
            self._insert(
                FileNode(folder.volume, *e) for e in self._entries(folder.volume, folder.path)
            )
            self.consulted[key] = ""  # Or it would be listed again.
            self.consulted[key] = _digest(node[1:4] for node in self._select(folder, ""))
        query = f"SELECT {_COLUMNS} FROM nodes WHERE volume = ? AND folder = ? {clause}"
        where = folder.volume, to_bytes(folder.path.rstrip("/"))
        return map(to_node, self.database.execute(query, (*where, *values)))

    def _entries(self, volume: int, path: str) -> Iterator[tuple[str, int, str]]:
        files = cast(Files, self.volumes[volume])
        prefix = f"{path.rstrip('/')}/" if path else ""
        for name, size, stamp in files.entries(path):
            if size != FOLDER or files.url(prefix + name) != self._hidden:
                yield prefix + name, size, stamp

    def _locate(self, url: str) -> tuple[int, str]:
        files = Files(url)
        path = locate(url)[1]
        key = type(files.filesystem).__name__, files.server + files.chain
        if key not in self._file_systems:
            self._file_systems[key] = self.add(files)
        return self._file_systems[key], path.rstrip("/") or path


def to_bytes(path: str) -> bytes:
    """A file's name need not be UTF-8, and SQLite's text must."""
    return path.encode(errors="surrogateescape")


def to_node(row: tuple[Any, ...]) -> FileNode:
    return FileNode(row[0], row[1].decode(errors="surrogateescape"), *row[2:])


def _digest(entries: Iterable[tuple[str, int, str]]) -> str | None:
    """Whatever their order. None if one has no stamp, and so could change unseen."""
    total = 0
    for path, size, stamp in entries:
        if size != FOLDER and not stamp:
            return None
        total += int.from_bytes(hashlib.sha256(to_bytes(f"{path}\0{size}\0{stamp}")).digest())
    return f"{total % 2**128:x}"
