"""One run of a model at a time. A turn is a numbered entry, kept alive by a heartbeat."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime

from thorflow.errors import InputError, StoppedError
from thorflow.records.registry import Beat, TurnRecord
from thorflow.storage.document import age, timestamp
from thorflow.storage.entries import Entries, entry_name
from thorflow.storage.exclusive import REMEDY
from thorflow.storage.folder import Folder
from thorflow.storage.formats import BEAT, TURN
from thorflow.storage.leases import ABANDONED
from thorflow.storage.processes import has_died, this_process

BEAT_SECONDS = 5.0
STALE_SECONDS = 60.0
"""By the waiter's own clock, so machines need not agree on the time."""

_KEPT_TURNS = 8

Referee = Callable[[int], AbstractContextManager[bool]]
"""Of all who ask for a number at one time, it says yes to one."""

log = logging.getLogger(__name__)


class Turns:
    def __init__(self, store: str, name: str) -> None:
        self.name = name
        self.folder = Folder(store) / "turns" / name
        self.entries = Entries(self.folder, TURN)

    def take(
        self,
        run_id: str,
        check: Callable[[], None] = lambda: None,
        referee: Referee = lambda number: contextlib.nullcontext(True),
    ) -> "Turn":
        """Waits until the last turn has ended. `check` can end the wait by raising.

        A store without an exclusive create needs a `referee`.
        """
        entry = TurnRecord(run_id=run_id, **dict(this_process()))
        refused = 0
        while True:
            # Whoever was given a number may have died before writing its entry.
            number = max(self.entries.last_number(), refused) + 1
            if number > 1:
                self._wait_for_end(number - 1, check)
            with referee(number) as granted:
                is_ours = granted and self.entries.create(number, entry)
            # After a long sleep, the number may be free only because old turns are removed.
            if is_ours and self.entries.last_number() == number:
                break
            refused = 0 if granted else number
        if self.entries.create(number, entry):
            raise InputError(
                f"{self.folder.url} lets two writers create the same file, so runs could overwrite "
                f"each other: its server ignores If-None-Match. {REMEDY}"
            )
        self._remove_up_to(number - _KEPT_TURNS)
        return Turn(self, number)

    def holder(self) -> tuple[str, str] | None:
        """The run whose turn has not been handed back, and the time of its last beat."""
        number = self.entries.last_number()
        entry, beat = self.entries.read(number), self._beat(number)
        if entry is None or has_died(entry) or (beat and beat.ended):
            return None
        if beat:
            return entry.run_id, beat.time
        began = datetime.now(UTC) - self.folder.age(entry_name(number))
        return entry.run_id, began.isoformat()

    def _wait_for_end(self, number: int, check: Callable[[], None]) -> None:
        entry, beat = self.entries.read(number), self._beat(number)
        holder = entry.run_id if entry else "of unknown id"
        since, announced = time.monotonic(), False
        while not ((beat and beat.ended) or (entry and has_died(entry))):
            if not announced:
                log.info("Waiting for run %s, which has the turn of %s.", holder, self.name)
            announced = True
            check()
            time.sleep(BEAT_SECONDS / 5)
            seen, beat = beat, self._beat(number)
            if beat != seen:
                since = time.monotonic()
            elif time.monotonic() - since > STALE_SECONDS:
                log.warning("Run %s gives no sign of life. Taking its turn.", holder)
                return

    def _beat(self, number: int) -> Beat | None:
        """A damaged one is no sign of life: a holder that lives soon writes another."""
        return BEAT.read_if_whole(self.folder, _beat_name(number))

    def _remove_up_to(self, last: int) -> None:
        for name in self.folder.children():
            if (number := name.partition(".")[0]).isdecimal() and int(number) <= last:
                self.folder.delete(name)


class Turn:
    def __init__(self, turns: Turns, number: int) -> None:
        self._turns, self._number = turns, number
        self._replaced = False
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._heart.start()

    def check(self) -> None:
        """Raises once another attempt is known to have taken over. It does not read the store."""
        if self._replaced:
            raise StoppedError(
                f"Another attempt took the turn of {self._turns.name} while this one gave no sign "
                "of life, so this one stops."
            )

    def confirm(self) -> None:
        """The same, after asking the store."""
        self._replaced |= self._turns.entries.last_number() > self._number
        self.check()

    def end(self) -> None:
        self._ended.set()
        self._heart.join(BEAT_SECONDS)
        # If the store is away, the turn goes stale instead.
        with contextlib.suppress(Exception):
            self._write_beat(ended=True)

    def _keep_beating(self) -> None:
        while not self._ended.is_set():
            with contextlib.suppress(Exception):  # The stage that needs the store reports a fault.
                self.confirm()
                self._write_beat(ended=False)
            self._ended.wait(BEAT_SECONDS)

    def _write_beat(self, ended: bool) -> None:
        beat = Beat(time=timestamp(), ended=ended)
        BEAT.write(self._turns.folder, _beat_name(self._number), beat)


def running_runs(store: str) -> set[tuple[str, str]]:
    """The name and id of each run that has a turn."""
    turns = {name: Turns(store, name).holder() for name in (Folder(store) / "turns").children()}
    return {(name, turn[0]) for name, turn in turns.items() if turn and age(turn[1]) < ABANDONED}


def _beat_name(number: int) -> str:
    return f"{number:06}.beat.json"
