"""Numbered entries made by exclusive create, so that of two writers only one gets a number."""

import re
from collections.abc import Mapping
from typing import Any

from thorflow.errors import CorruptError
from thorflow.storage.document import Format
from thorflow.storage.folder import Folder


class Entries:
    def __init__(self, folder: Folder, entry_format: Format) -> None:
        self._folder = folder
        self._format = entry_format

    def numbers(self) -> list[int]:
        names = self._folder.children()
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d{6,}\.json", name))

    def read(self, number: int) -> dict[str, Any]:
        content = self._format.read(self._folder, _name(number))
        if content is None:
            raise CorruptError(f"{self._folder.url_of(_name(number))} is missing.")
        return content

    def exists(self, number: int) -> bool:
        return self._folder.read(_name(number)) is not None

    def create(self, number: int, content: Mapping[str, Any]) -> bool:
        """False if another writer took the number first."""
        return self._folder.create(_name(number), self._format.encode(content))


def _name(number: int) -> str:
    return f"{number:06}.json"
