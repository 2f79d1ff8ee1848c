"""The envelope of every JSON file in the store: format, version, content and checksum."""

import functools
import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from thorflow.errors import CorruptError, InputError
from thorflow.records.record import Record
from thorflow.storage.folder import Folder
from thorflow.storage.relocation import with_store, without_store

Content = TypeVar("Content", bound=Record)
Migration = Callable[[dict[str, Any]], dict[str, Any]]

log = logging.getLogger(__name__)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(content: Any) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return sha256(json.dumps(content, sort_keys=True).encode())


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def age(time: str) -> timedelta:
    return datetime.now(UTC) - datetime.fromisoformat(time)


@dataclass(frozen=True)
class Envelope:
    kind: str
    version: int

    def encode(self, content: Mapping[str, Any]) -> bytes:
        # The checksum is of what a reader will see, where every key is text.
        stored = json.loads(json.dumps(dict(content)))
        document = {
            "format": f"thorflow.{self.kind}",
            "version": self.version,
            "sha256": digest(stored),
            "content": stored,
        }
        return json.dumps(document, indent=1).encode()

    def read(self, folder: Folder, name: str) -> tuple[dict[str, Any], int] | None:
        """The content and the version that it is in, or None if the document is absent."""
        if (data := folder.read(name)) is None:
            return None
        url = folder.url_of(name)
        document = parse_document(data, url)
        if document["format"] != f"thorflow.{self.kind}":
            raise InputError(f"{url} holds a {document['format']}, not a {self.kind}.")
        if document["version"] > self.version:
            raise InputError(
                f"{url} is in version {document['version']} of its format, and this Thorflow "
                f"reads up to version {self.version}. Upgrade Thorflow."
            )
        return document["content"], document["version"]


def parse_document(data: bytes, url: str) -> dict[str, Any]:
    """Of any format, once its checksum has been verified."""
    try:
        document = json.loads(data)
        labelled = document["format"].startswith("thorflow.") and document["version"] >= 1
        whole = labelled and digest(document["content"]) == document["sha256"]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptError(f"{url} is damaged: it is not a whole Thorflow record.") from error
    if not whole:
        raise CorruptError(f"{url} is damaged: it differs from its checksum.")
    return document


class Schema(Generic[Content]):
    """A format's typed record. Its version is 1, and one more for each migration."""

    def __init__(self, kind: str, record: type[Content], *migrations: Migration) -> None:
        self.envelope = Envelope(kind, 1 + len(migrations))
        self._record = record
        self._migrations = migrations

    def to_stored(self, record: Content, folder: Folder) -> dict[str, Any]:
        return without_store(record.model_dump(), folder.store)

    def from_stored(self, content: Any, version: int, folder: Folder, name: str) -> Content:
        try:
            for migrate in self._migrations[version - 1 :]:
                content = migrate(content)
            return self._record.model_validate(with_store(content, folder.store))
        except (ValidationError, KeyError, TypeError) as error:
            raise CorruptError(
                f"{folder.url_of(name)} is damaged: it lacks what a {self.envelope.kind} has."
            ) from error


class DocumentFormat(Schema[Content]):
    def read(self, folder: Folder, name: str) -> Content | None:
        """None if it is absent."""
        found = self.envelope.read(folder, name)
        return None if found is None else self.from_stored(*found, folder, name)

    def read_if_whole(self, folder: Folder, name: str) -> Content | None:
        """For a record that Thorflow can do without."""
        try:
            return self.read(folder, name)
        except CorruptError as error:
            warn_of_damage(str(error))
            return None

    def write(self, folder: Folder, name: str, record: Content) -> None:
        folder.write(name, self.envelope.encode(self.to_stored(record, folder)))

    def create(self, folder: Folder, name: str, record: Content) -> bool:
        """False if it exists already."""
        return folder.create(name, self.envelope.encode(self.to_stored(record, folder)))


@functools.lru_cache(1000)  # A record may be read again and again, and is reported once.
def warn_of_damage(damage: str) -> None:
    log.warning("%s Going on without it. `thorflow store check --repair` clears it away.", damage)
