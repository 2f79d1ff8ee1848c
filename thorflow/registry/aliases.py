"""An alias is the history of its moves. The last one holds."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from thorflow.settings import Section
from thorflow.storage.document import Format, timestamp
from thorflow.storage.entries import Entries
from thorflow.storage.folder import Folder

_MOVE = Format("alias-move", 1)


class Shortfall(Section):
    """The top-1 that successive champions have lost since the best of them."""

    overall: float = 0.0
    per_class: dict[str, float] = Field(default_factory=dict)


class Move(Section):
    version: int | None
    reason: str
    action: Literal["set", "rollback", "lift", "prune"] = "set"
    by: str = "flow"
    time: str = Field(default_factory=timestamp)
    held: bool = False
    """Only a person may move the alias on."""
    shortfall: Shortfall = Shortfall()
    pruned: tuple[int, ...] = ()


@dataclass(frozen=True)
class History:
    moves: tuple[Move, ...]

    @property
    def last(self) -> Move:
        return self.moves[-1] if self.moves else Move(version=None, reason="")

    @property
    def pruned(self) -> set[int]:
        return {number for move in self.moves for number in move.pruned}

    def previous(self) -> int | None:
        """Where a rollback leads. It never returns to a version that was rolled back."""
        line: list[int] = []
        for move in self.moves:
            if move.version is not None and move.action in ("set", "rollback"):
                if move.action == "rollback":
                    line = line[: line.index(move.version) if move.version in line else -1]
                line.append(move.version)
        gone = {self.last.version, *self.pruned}
        return next((number for number in reversed(line) if number not in gone), None)


class Alias:
    def __init__(self, folder: Folder) -> None:
        self._entries = Entries(folder, _MOVE)
        self._known: list[Move] = []

    def version(self) -> int | None:
        last = max(self._entries.numbers(), default=0)
        return self._entries.read(last)["version"] if last else None

    def history(self) -> History:
        for number in range(len(self._known) + 1, max(self._entries.numbers(), default=0) + 1):
            self._known.append(Move.model_validate(self._entries.read(number)))
        return History(tuple(self._known))

    def append(self, seen: History, move: Move) -> bool:
        """False if the alias has moved since it was `seen`."""
        return self._entries.create(len(seen.moves) + 1, move.model_dump())

    def raise_to(self, version: int, reason: str) -> None:
        """Point at `version`, unless the alias points at a higher one."""
        while True:
            last = max(self._entries.numbers(), default=0)
            if last and self._entries.read(last)["version"] >= version:
                return
            if self._entries.create(last + 1, Move(version=version, reason=reason).model_dump()):
                return
