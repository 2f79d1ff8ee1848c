"""Immutable files, followed by a manifest with their SHA-256. Without one they don't exist."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from thorflow.errors import CorruptError
from thorflow.storage.document import Content, Schema, sha256, warn_of_damage
from thorflow.storage.folder import Folder
from thorflow.storage.urls import locate

MANIFEST = "manifest.json"
SPARE_MANIFEST = "spare-manifest.json"


@dataclass(frozen=True)
class Bundle(Generic[Content]):
    folder: Folder
    files: Mapping[str, Mapping[str, Any]]
    meta: Content

    def url(self, name: str) -> str:
        return self.folder.url_of(_object_name(name, self.sha256(name)))

    def sha256(self, name: str) -> str:
        return self.files[name]["sha256"]

    def read(self, name: str) -> bytes:
        return read_verified(self.url(name), self.sha256(name))

    def verify(self) -> None:
        """Raises CorruptError unless each file is there and agrees with its checksum."""
        for name in self.files:
            self.read(name)


class BundleFormat(Schema[Content]):
    def open(self, folder: Folder, manifest: str = MANIFEST) -> Bundle[Content] | None:
        """None if there is no manifest."""
        if (found := self.envelope.read(folder, manifest)) is None:
            return None
        content, version = found
        meta = self.from_stored(content["meta"], version, folder, manifest)
        return Bundle(folder, content["files"], meta)

    def open_if_whole(self, folder: Folder) -> Bundle[Content] | None:
        """Its manifest, that is. The files are verified when they are read."""
        try:
            return self.open(folder)
        except CorruptError as error:
            warn_of_damage(str(error))
            return None

    def write(
        self,
        folder: Folder,
        files: Mapping[str, bytes] | Iterable[tuple[str, bytes]],
        meta: Content,
        spare: bool = False,
    ) -> Bundle[Content]:
        """With `spare`, a second manifest is kept, from which a damaged one can be restored."""
        entries = {}
        for name, data in files.items() if isinstance(files, Mapping) else files:
            entries[name] = _write_object(folder, name, data)
        return self._write_manifest(folder, entries, meta, spare)

    def revise(self, bundle: Bundle[Content], changes: Mapping[str, bytes | None]) -> None:
        """Adds files, and removes those that are None. A stop at any point leaves it whole."""
        entries = {name: each for name, each in bundle.files.items() if name not in changes}
        for name, data in changes.items():
            if data is not None:
                entries[name] = _write_object(bundle.folder, name, data)
        self._write_manifest(bundle.folder, entries, bundle.meta)
        listed = {_object_name(name, each["sha256"]) for name, each in entries.items()}
        for name in bundle.folder.children():
            if name.partition("-")[2] in changes and name not in listed:
                bundle.folder.delete(name)

    def _write_manifest(
        self, folder: Folder, entries: Mapping[str, Any], meta: Content, spare: bool = False
    ) -> Bundle[Content]:
        manifest = self.envelope.encode({"files": entries, "meta": self.to_stored(meta, folder)})
        if spare:
            folder.write(SPARE_MANIFEST, manifest)
        folder.write(MANIFEST, manifest)
        return Bundle(folder, entries, meta)


def read_verified(url: str, checksum: str) -> bytes:
    filesystem, path = locate(url)
    try:
        data = filesystem.cat_file(path)
    except FileNotFoundError as error:
        raise CorruptError(f"{url} is missing, though its manifest lists it.") from error
    if sha256(data) != checksum:
        raise CorruptError(f"{url} is damaged: it differs from its checksum.")
    return data


def is_verified(url: str, checksum: str) -> bool:
    try:
        read_verified(url, checksum)
    except CorruptError:
        return False
    return True


def _write_object(folder: Folder, name: str, data: bytes) -> dict[str, Any]:
    checksum = sha256(data)
    folder.write(_object_name(name, checksum), data)
    return {"sha256": checksum, "bytes": len(data)}


def _object_name(name: str, checksum: str) -> str:
    # Named by content, so that rewriting a bundle never touches what the old manifest lists.
    return f"{checksum[:16]}-{name}"
