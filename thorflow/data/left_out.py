"""Counts the rows of a file that are not data, so that none goes missing without a word."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable

from thorflow.records.preparation import Skipped

_SHOWN_LINES = 10

log = logging.getLogger(__name__)


class LeftOut:
    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()
        self._lines = defaultdict[tuple[str, str], list[int]](list)

    def add(self, url: str, line: int, reason: str) -> None:
        self._counts[url, reason] += 1
        if self._counts[url, reason] <= _SHOWN_LINES:
            self._lines[url, reason].append(line)

    def skipped(self) -> tuple[Skipped, ...]:
        """One for each file and reason, so that a million empty rows make one entry."""
        entries = []
        for (url, reason), count in self._counts.items():
            lines = ", ".join(map(str, self._lines[url, reason]))
            more = f" and {count - _SHOWN_LINES:,} more" if count > _SHOWN_LINES else ""
            rows, at = ("1 row", "line") if count == 1 else (f"{count:,} rows", "lines")
            text = f"{rows} left out ({reason}): {at} {lines}{more}"
            entries.append(Skipped(path=url, reason=text))
        return tuple(entries)


def log_skipped(skipped: Iterable[Skipped]) -> None:
    for entry in skipped:
        log.warning("%s: %s.", entry.path, entry.reason)
