"""Gives each published model a number of its own, and the same one if it is published again."""

from collections.abc import Callable

from thorflow.records.registry import Claim, ClaimIndex
from thorflow.storage.document import digest
from thorflow.storage.entries import Entries
from thorflow.storage.folder import Folder
from thorflow.storage.formats import CLAIM, CLAIM_INDEX

# Searched for the claim of a publisher that was killed before it wrote the index.
_RECENT = 16


class Claims:
    def __init__(self, model: Folder) -> None:
        self._entries = Entries(model / "claims", CLAIM)
        self._index = model / "claims-by-owner"

    def take(self, owner: Claim, above: int, is_pruned: Callable[[int], bool]) -> int:
        """A new number is higher than `above` too, in case claims were lost."""
        name = _index_name(owner)
        indexed = CLAIM_INDEX.read_if_whole(self._index, name)
        if indexed and not is_pruned(indexed.version):
            return indexed.version
        while True:
            numbers = self._entries.numbers()
            recent = reversed(numbers[-_RECENT:])
            number = next((n for n in recent if self._entries.read(n) == owner), None)
            if number and not is_pruned(number):
                break
            number = max([above, *numbers]) + 1
            if self._entries.create(number, owner):
                break
        CLAIM_INDEX.write(self._index, name, ClaimIndex(version=number))
        return number

    def owner(self, number: int) -> Claim | None:
        return self._entries.read(number)


def _index_name(owner: Claim) -> str:
    return f"{digest([owner.run_id, owner.weights_sha256])}.json"
