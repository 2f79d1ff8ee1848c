"""The envelope of every JSON file in the store: format, version, content and checksum."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from thorflow.errors import CorruptError, InputError
from thorflow.storage.folder import Folder


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(content: Any) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return sha256(json.dumps(content, sort_keys=True).encode())


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Format:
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

    def read(self, folder: Folder, name: str) -> dict[str, Any] | None:
        """The document's content, or None if it is absent."""
        data = folder.read(name)
        if data is None:
            return None
        url = folder.url_of(name)
        try:
            document = json.loads(data)
            if document["format"] != f"thorflow.{self.kind}":
                raise InputError(f"{url} holds a {document['format']}, not a {self.kind}.")
            if document["version"] > self.version:
                raise InputError(
                    f"{url} is in version {document['version']} of its format, and this Thorflow "
                    f"reads up to version {self.version}. Upgrade Thorflow."
                )
            if digest(document["content"]) != document["sha256"]:
                raise CorruptError(f"{url} is damaged: it differs from its checksum.")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise CorruptError(f"{url} is damaged: it is not a whole Thorflow record.") from error
        return document["content"]
