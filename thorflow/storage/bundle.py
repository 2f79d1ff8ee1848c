"""Immutable files, followed by a manifest with their SHA-256. Without one they don't exist."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from thorflow.errors import CorruptError
from thorflow.storage.document import Format, sha256
from thorflow.storage.folder import Folder
from thorflow.storage.urls import locate

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Bundle:
    folder: Folder
    files: Mapping[str, Mapping[str, Any]]
    meta: Mapping[str, Any]

    def url(self, name: str) -> str:
        return self.folder.url_of(_object_name(name, self.sha256(name)))

    def sha256(self, name: str) -> str:
        return self.files[name]["sha256"]

    def read(self, name: str) -> bytes:
        return read_verified(self.url(name), self.sha256(name))


def write_bundle(
    folder: Folder,
    kind: str,
    version: int,
    files: Mapping[str, bytes] | Iterable[tuple[str, bytes]],
    meta: Mapping[str, Any],
) -> Bundle:
    entries = {}
    for name, data in files.items() if isinstance(files, Mapping) else files:
        checksum = sha256(data)
        folder.write(_object_name(name, checksum), data)
        entries[name] = {"sha256": checksum, "bytes": len(data)}
    folder.write(MANIFEST, Format(kind, version).encode({"files": entries, "meta": dict(meta)}))
    return Bundle(folder, entries, meta)


def open_bundle(folder: Folder, kind: str, version: int) -> Bundle | None:
    manifest = Format(kind, version).read(folder, MANIFEST)
    return None if manifest is None else Bundle(folder, manifest["files"], manifest["meta"])


def read_verified(url: str, checksum: str) -> bytes:
    filesystem, path = locate(url)
    try:
        data = filesystem.cat_file(path)
    except FileNotFoundError as error:
        raise CorruptError(f"{url} is missing, though its manifest lists it.") from error
    if sha256(data) != checksum:
        raise CorruptError(f"{url} is damaged: it differs from its checksum.")
    return data


def _object_name(name: str, checksum: str) -> str:
    # Named by content, so that rewriting a bundle never touches what the old manifest lists.
    return f"{checksum[:16]}-{name}"
