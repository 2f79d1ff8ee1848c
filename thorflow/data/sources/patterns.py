"""Patterns for paths: those of .gitignore, in any letter case, and matching at any depth."""

import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pathspec import GitIgnoreSpec


class Patterns:
    """A folder's pattern matches all that it holds. Only a leading / ties one to the start."""

    def __init__(self, texts: Sequence[str]) -> None:
        lines = []
        for text in texts:
            start = "/" if text.replace("\\", "/").startswith(("/", "./")) else "**/"
            line = start + folded("/".join(parts_of(text)))
            lines += [line, line.replace("[", r"\[")]  # A name may have brackets.
        self._spec = GitIgnoreSpec.from_lines(lines)

    def match(self, names: Sequence[str]) -> bool:
        return self._spec.match_file(folded("/".join(names)))


def parts_of(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def name_matches(name: str, pattern: str) -> bool:
    return folded(name) == folded(pattern) or fnmatchcase(folded(name), folded(pattern))


def folded(text: str) -> str:
    """One spelling for a name. Stored rows depend on it."""
    return unicodedata.normalize("NFC", text).casefold()
