"""One run of a model at a time. A lock is a numbered entry, kept alive by a heartbeat."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime

from thorflow.errors import InputError, StoppedError
from thorflow.records.registry import Heartbeat, LockRecord
from thorflow.storage.document import age, timestamp
from thorflow.storage.entries import Entries, entry_name
from thorflow.storage.exclusive import REMEDY
from thorflow.storage.folder import Folder
from thorflow.storage.formats import HEARTBEAT, LOCK
from thorflow.storage.leases import ABANDONED
from thorflow.storage.processes import has_died, this_process

HEARTBEAT_SECONDS = 5.0
STALE_SECONDS = 60.0
"""By the waiter's own clock, so machines need not agree on the time."""

OF_ALIASES = "@aliases"
"""After a model's name, it names the short lock under which its aliases move."""
_KEPT_LOCKS = 8

Referee = Callable[[int], AbstractContextManager[bool]]
"""Of all who ask for a number at one time, it says yes to one."""

log = logging.getLogger(__name__)


class Locks:
    def __init__(self, store: str, name: str) -> None:
        self.name = name
        self.folder = Folder(store) / "turns" / name
        self.entries = Entries(self.folder, LOCK)

    def take(
        self,
        run_id: str,
        check: Callable[[], None] = lambda: None,
        referee: Referee = lambda number: contextlib.nullcontext(True),
    ) -> "Lock":
        """Waits until the last lock has ended. `check` can end the wait by raising.

        A store without an exclusive create needs a `referee`.
        """
        entry = LockRecord(run_id=run_id, **dict(this_process()))
        refused = 0
        while True:
            # Whoever was given a number may have died before writing its entry.
            number = max(self.entries.last_number(), refused) + 1
            if number > 1:
                self._wait_for_end(number - 1, check)
            with referee(number) as granted:
                is_ours = granted and self.entries.create(number, entry)
            # After a long sleep, the number may be free only because old locks are removed.
            if is_ours and self.entries.last_number() == number:
                break
            refused = 0 if granted else number
        if self.entries.create(number, entry):
            raise InputError(
                f"{self.folder.url} lets two writers create the same file, so runs could overwrite "
                f"each other: its server ignores If-None-Match. {REMEDY}"
            )
        self._remove_up_to(number - _KEPT_LOCKS)
        return Lock(self, number)

    def holder(self) -> tuple[str, str] | None:
        """The run whose lock has not been handed back, and the time of its last heartbeat."""
        number = self.entries.last_number()
        entry = self.entries.read(number)
        beat = self._beat(number)
        if entry is None or has_died(entry) or (beat and beat.ended):
            return None
        if beat:
            return entry.run_id, beat.time
        began = datetime.now(UTC) - self.folder.age(entry_name(number))
        return entry.run_id, began.isoformat()

    def _wait_for_end(self, number: int, check: Callable[[], None]) -> None:
        entry = self.entries.read(number)
        beat = self._beat(number)
        holder = entry.run_id if entry else "of unknown id"
        since = time.monotonic()
        announced = False
        while not ((beat and beat.ended) or (entry and has_died(entry))):
            if not announced:
                log.info("Waiting for run %s, which holds the lock of %s.", holder, self.name)
            announced = True
            check()
            time.sleep(HEARTBEAT_SECONDS / 5)
            seen = beat
            beat = self._beat(number)
            if beat != seen:
                since = time.monotonic()
            elif time.monotonic() - since > STALE_SECONDS:
                log.warning("Run %s gives no sign of life. Taking its lock.", holder)
                return

    def _beat(self, number: int) -> Heartbeat | None:
        """A damaged one is no sign of life: a holder that lives soon writes another."""
        return HEARTBEAT.read_if_whole(self.folder, _beat_name(number))

    def _remove_up_to(self, last: int) -> None:
        for name in self.folder.children():
            if (number := name.partition(".")[0]).isdecimal() and int(number) <= last:
                self.folder.delete(name)


class Lock:
    def __init__(self, locks: Locks, number: int) -> None:
        self._locks = locks
        self._number = number
        self._replaced = False
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._heart.start()

    def check(self) -> None:
        """Raises once another attempt is known to have taken over. It does not read the store."""
        if self._replaced:
            raise StoppedError(
                f"Another attempt took the lock of {self._locks.name} while this one gave no sign "
                "of life, so this one stops."
            )

    def confirm(self) -> None:
        """The same, after asking the store."""
        self._replaced |= self._locks.entries.last_number() > self._number
        self.check()

    def end(self) -> None:
        self._ended.set()
        self._heart.join(HEARTBEAT_SECONDS)
        # If the store is away, the lock goes stale instead.
        with contextlib.suppress(Exception):
            self._write_beat(ended=True)

    def _keep_beating(self) -> None:
        while not self._ended.is_set():
            with contextlib.suppress(Exception):  # The stage that needs the store reports a fault.
                self.confirm()
                self._write_beat(ended=False)
            self._ended.wait(HEARTBEAT_SECONDS)

    def _write_beat(self, ended: bool) -> None:
        beat = Heartbeat(time=timestamp(), ended=ended)
        HEARTBEAT.write(self._locks.folder, _beat_name(self._number), beat)


def running_runs(store: str) -> set[tuple[str, str]]:
    """The name and id of each run that has a lock."""
    names = [name for name in (Folder(store) / "turns").children() if not name.endswith(OF_ALIASES)]
    locks = {name: Locks(store, name).holder() for name in names}
    return {(name, lock[0]) for name, lock in locks.items() if lock and age(lock[1]) < ABANDONED}


def _beat_name(number: int) -> str:
    return f"{number:06}.beat.json"
