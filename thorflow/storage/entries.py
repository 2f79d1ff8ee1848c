"""Numbered entries made by exclusive create, so that of two writers only one gets a number."""

import re
from typing import Generic

from thorflow.storage.document import Content, DocumentFormat
from thorflow.storage.folder import Folder


class Entries(Generic[Content]):
    def __init__(self, folder: Folder, entry_format: DocumentFormat[Content]) -> None:
        self._folder = folder
        self._format = entry_format

    def numbers(self) -> list[int]:
        names = self._folder.children()
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d{6,}\.json", name))

    def last_number(self) -> int:
        """0 if there is none."""
        return max(self.numbers(), default=0)

    def read(self, number: int) -> Content | None:
        """None if it is gone or damaged: no one entry may stop those who come after it."""
        return self._format.read_if_whole(self._folder, entry_name(number))

    def create(self, number: int, content: Content) -> bool:
        """False if another writer took the number first."""
        return self._format.create(self._folder, entry_name(number), content)

    def delete(self, number: int) -> None:
        self._folder.delete(entry_name(number))


def entry_name(number: int) -> str:
    return f"{number:06}.json"
