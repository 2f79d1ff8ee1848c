"""What reading a source decided, doubted and left out. The log, the JSON and the report show it."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from thorflow.data.sources.samples import printable
from thorflow.records.preparation import ColumnSummary, Skipped

MOST_NOTES = 100
"""Of each kind. The rest are counted."""
_SHOWN_LINES = 10


class Ledger:
    def __init__(self, source: str = "") -> None:
        self.source = source
        # Dictionaries keep the order, and drop what is said twice.
        self._decisions: dict[str, None] = {}
        self._warnings: dict[str, None] = {}
        self._unused: dict[Skipped, None] = {}
        self._lines: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
        self._counts = Counter[tuple[str, str]]()
        self._examples: dict[tuple[str, str], str] = {}
        self.mended: list[Skipped] = []
        """What is used, but not as it was written."""
        self.refusal = ""
        """Why the dataset may be looked at, but not trained on."""
        self.columns: list[ColumnSummary] = []
        self.skipped: list[Skipped] = []
        """What was taken for a sample or an annotation, and can't be used."""
        self.own_files: set[str] = set()
        """Thorflow wrote them, so nobody need hear that they are unused."""

    def decide(self, sentence: str) -> None:
        self._decisions[printable(sentence)] = None

    def lead(self, sentence: str) -> None:
        """A decision that comes before the others."""
        self._decisions = {sentence: None} | self._decisions

    def warn(self, sentence: str) -> None:
        self._warnings[printable(sentence)] = None

    def skip(self, where: str, reason: str) -> None:
        self.skipped.append(Skipped(path=printable(where), reason=printable(reason)))

    def leave(self, url: str, reason: str) -> None:
        """For what is no sample at all."""
        if url not in self.own_files:
            self._unused[Skipped(path=printable(url), reason=printable(reason))] = None

    def count(self, noun: str, example: str, reason: str) -> None:
        """Like `leave`, for one of many."""
        self._counts[noun, reason] += 1
        self._examples.setdefault((noun, reason), example)

    def leave_row(self, url: str, line: int, reason: str) -> None:
        self._lines[url, reason].append(line)

    @property
    def decisions(self) -> tuple[str, ...]:
        return _first(list(self._decisions))

    @property
    def warnings(self) -> tuple[str, ...]:
        return _first(list(self._warnings))

    @property
    def unused(self) -> tuple[Skipped, ...]:
        """Rows have one entry for each file and reason, so that a million empty ones make one."""
        entries = []
        for (noun, reason), count in self._counts.items():
            text = f"{counted(count, noun)}, such as {self._examples[noun, reason]}: {reason}"
            entries.append(Skipped(path=self.source, reason=printable(text)))
        entries += self._unused
        for (url, reason), noted in self._lines.items():
            lines = np.unique(noted)  # A file may be read twice.
            at = f"line{'s' * (len(lines) > 1)} {some(lines, _SHOWN_LINES)}"
            text = f"{counted(len(lines), 'row')} left out ({reason}): {at}"
            entries.append(Skipped(path=printable(url), reason=text))
        if (more := len(entries) - MOST_NOTES) > 0:
            entries[MOST_NOTES:] = [Skipped(path=self.source, reason=f"and {more:,} more")]
        return tuple(entries)


def _first(sentences: list[str]) -> tuple[str, ...]:
    if (more := len(sentences) - MOST_NOTES) > 0:
        sentences[MOST_NOTES:] = [f"And {more:,} more."]
    return tuple(sentences)


def some(items: Sequence[object] | np.ndarray, shown: int = 5) -> str:
    more = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + more


def reasons(entries: Sequence[Skipped]) -> str:
    return some([f"{entry.path} ({entry.reason})" for entry in entries])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
