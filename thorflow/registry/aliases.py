"""An alias is the history of its moves. The last one holds, and sums up those before it."""

import itertools
from functools import cached_property

from thorflow.records.registry import AliasSummary, LastMove, Move
from thorflow.storage.document import timestamp
from thorflow.storage.entries import Entries
from thorflow.storage.folder import Folder
from thorflow.storage.formats import LAST_MOVE, MOVE

MOST_ROLLBACKS = 100
"""In a row, without naming a version."""
_SPARE = "last.json"


class Alias:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.entries = Entries(folder, MOVE)

    def version(self) -> int | None:
        return self.state().last.version

    def state(self) -> "AliasState":
        return AliasState(self, self.entries.numbers())

    def moves(self) -> list[Move]:
        """All that can be read, the oldest first."""
        return [move for number in self.entries.numbers() if (move := self.read(number))]

    def read(self, number: int) -> Move | None:
        """The newest move has a spare copy, since its loss could undo a rollback."""
        if move := self.entries.read(number):
            return move
        spare = LAST_MOVE.read_if_whole(self.folder, _SPARE)
        return spare.move if spare and spare.number == number else None

    def append(self, seen: "AliasState", move: Move) -> bool:
        """False if the alias has moved since it was `seen`."""
        summary = _summed(seen.summary, move)
        return self._create(seen, move.model_copy(update={"summary": summary}))

    def raise_to(self, version: int, reason: str) -> None:
        """Point at `version`, unless the alias points at a higher one."""
        while ((seen := self.state()).last.version or 0) < version:
            if self._create(seen, Move(version=version, reason=reason)):
                return

    def _create(self, seen: "AliasState", move: Move) -> bool:
        number = seen.number + 1
        move = move.model_copy(update={"time": timestamp()})
        if not self.entries.create(number, move):
            return False
        LAST_MOVE.write(self.folder, _SPARE, LastMove(number=number, move=move))
        return True


class AliasState:
    """An alias at one moment. It reads no more moves than a question needs."""

    def __init__(self, alias: Alias, numbers: list[int]) -> None:
        self.number = max(numbers, default=0)
        self._older = filter(None, map(alias.read, reversed(numbers)))
        self.last = next(self._older, Move(version=None, reason=""))

    @cached_property
    def summary(self) -> AliasSummary:
        """Moves in version 1 of their format have none, so those are added up here."""
        summary = AliasSummary()
        unsummed = []
        for move in itertools.chain([self.last], self._older):
            if move.summary is not None:
                summary = move.summary
                break
            unsummed.append(move)
        for move in reversed(unsummed):
            summary = _summed(summary, move)
        return summary

    @cached_property
    def pruned(self) -> set[int]:
        return _numbers(self.summary.pruned)

    def predecessors(self) -> list[int]:
        """Where rollbacks lead, in turn. They never return to a version that was rolled back."""
        return [n for n in reversed(self.summary.holders) if n != self.last.version]

    def previous(self) -> int | None:
        return next(iter(self.predecessors()), None)


def _summed(before: AliasSummary, move: Move) -> AliasSummary:
    holders = [number for number in before.holders if number not in move.pruned]
    if move.version is not None and move.action in ("set", "rollback"):
        if move.action == "rollback":
            holders = holders[: holders.index(move.version) if move.version in holders else -1]
        holders.append(move.version)
    pruned = _ranges(_numbers(before.pruned) | set(move.pruned)) if move.pruned else before.pruned
    return AliasSummary(holders=tuple(holders[-MOST_ROLLBACKS - 1 :]), pruned=pruned)


def _numbers(ranges: tuple[tuple[int, int], ...]) -> set[int]:
    return {number for first, last in ranges for number in range(first, last + 1)}


def _ranges(numbers: set[int]) -> tuple[tuple[int, int], ...]:
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    return tuple(zip(firsts, lasts, strict=True))
