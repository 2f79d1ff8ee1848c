"""The files in which a run's curves reach TensorBoard while it trains.

An object store can't append, so each file holds the next stretch of steps. It is named by the last
of them and by its checksum.
"""

import re

from thorflow.storage.document import sha256
from thorflow.storage.folder import Folder

FOLDER = "tensorboard"
# TensorBoard finds its files by the word tfevents, and reads them in the order of their names.
_NAME = re.compile(r"events\.out\.tfevents\.([0-9]{12})\.([0-9a-f]{16})")


class EventFiles:
    def __init__(self, run: Folder) -> None:
        self.folder = run / FOLDER

    def last_step(self) -> int:
        return max((int(name[1]) for name in self._names()), default=0)

    def add(self, last_step: int, events: bytes) -> None:
        self.folder.write(f"events.out.tfevents.{last_step:012d}.{sha256(events)[:16]}", events)

    def damaged(self) -> list[str]:
        """Their URLs."""
        return [
            self.folder.url_of(name[0])
            for name in self._names()
            if (events := self.folder.read(name[0])) is not None
            and not sha256(events).startswith(name[2])
        ]

    def _names(self) -> list[re.Match[str]]:
        return [found for name in self.folder.children() if (found := _NAME.fullmatch(name))]
