"""Patterns for paths, as in .gitignore, but in any letter case."""

import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase


class Pattern:
    """It matches a path if it matches names that follow each other in it, so a folder's pattern
    matches all that the folder holds. A leading / ties it to the start."""

    def __init__(self, text: str) -> None:
        self.text = text
        parts = parts_of(text)
        is_tied = text.replace("\\", "/").startswith(("/", "./"))
        self._parts = parts if is_tied else ["**", *parts]

    def matches(self, names: Sequence[str]) -> bool:
        ends = {0}
        for part in self._parts:
            if part == "**":
                ends = set(range(min(ends), len(names) + 1))
            else:
                ends = {at + 1 for at in ends if at < len(names) and name_matches(names[at], part)}
            if not ends:
                return False
        return True


def parts_of(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def name_matches(name: str, pattern: str) -> bool:
    """A name with brackets also matches itself."""
    name, pattern = (unicodedata.normalize("NFC", text).lower() for text in (name, pattern))
    return name == pattern or fnmatchcase(name, pattern)
