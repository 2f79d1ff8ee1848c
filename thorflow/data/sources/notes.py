"""What reading a source decided, doubted and left unused."""

from collections.abc import Sequence

from thorflow.data.left_out import LeftOut
from thorflow.data.sources.samples import printable
from thorflow.records.preparation import Skipped

MOST_NOTES = 100
"""Of each kind. The rest are counted."""


class Notes:
    def __init__(self) -> None:
        # Dictionaries keep the order, and drop what is said twice.
        self._decisions: dict[str, None] = {}
        self._warnings: dict[str, None] = {}
        self._unused: dict[Skipped, None] = {}
        self.own_files: set[str] = set()
        """Thorflow wrote them, so nobody need hear that they are unused."""

    def decide(self, sentence: str) -> None:
        self._decisions[printable(sentence)] = None

    def lead(self, sentence: str) -> None:
        """A decision that comes before the others."""
        self._decisions = {sentence: None} | self._decisions

    def warn(self, sentence: str) -> None:
        self._warnings[printable(sentence)] = None

    def leave(self, url: str, reason: str) -> None:
        if url not in self.own_files:
            self._unused[Skipped(path=printable(url), reason=printable(reason))] = None

    def leave_rows(self, rows: LeftOut) -> None:
        for entry in rows.skipped():
            self.leave(entry.path, entry.reason)

    def decisions(self) -> tuple[str, ...]:
        return _first(list(self._decisions))

    def warnings(self) -> tuple[str, ...]:
        return _first(list(self._warnings))

    def unused(self, source: str) -> tuple[Skipped, ...]:
        entries = list(self._unused)
        if (more := len(entries) - MOST_NOTES) > 0:
            entries[MOST_NOTES:] = [Skipped(path=source, reason=f"and {more:,} more")]
        return tuple(entries)


def _first(sentences: list[str]) -> tuple[str, ...]:
    if (more := len(sentences) - MOST_NOTES) > 0:
        sentences[MOST_NOTES:] = [f"And {more:,} more."]
    return tuple(sentences)


def some(items: Sequence[str], shown: int = 5) -> str:
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
