"""One run of a model at a time. A turn is a numbered entry, kept alive by a heartbeat."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from thorflow.errors import InputError, StoppedError
from thorflow.storage.document import Format, timestamp
from thorflow.storage.entries import Entries
from thorflow.storage.folder import Folder

BEAT_SECONDS = 5.0
STALE_SECONDS = 60.0
"""By the waiter's own clock, so machines need not agree on the time."""

_TURN = Format("turn", 1)
_BEAT = Format("turn-beat", 1)

log = logging.getLogger(__name__)


class Turns:
    def __init__(self, store: str, name: str) -> None:
        self.name = name
        self.folder = Folder(store) / "turns" / name
        self.entries = Entries(self.folder, _TURN)

    def take(self, run_id: str, check: Callable[[], None] = lambda: None) -> "Turn":
        """Waits until the last turn has ended. `check` can end the wait by raising."""
        entry = {"run_id": run_id, "machine": _machine(), "pid": os.getpid()}
        while True:
            last = max(self.entries.numbers(), default=0)
            if last:
                self._wait_for_end(last, check)
            if self.entries.create(last + 1, entry):
                break
        if self.entries.create(last + 1, entry):
            raise InputError(
                f"{self.folder.url} lets two writers create the same file, so runs could overwrite "
                "each other. An S3 server must honour If-None-Match."
            )
        return Turn(self, last + 1)

    def holder(self) -> tuple[str, str] | None:
        """The run whose turn has not been handed back, and the time of its last beat."""
        last = max(self.entries.numbers(), default=0)
        beat = self._beat(last)
        if not last or beat.get("ended") or _has_died(entry := self.entries.read(last)):
            return None
        return entry["run_id"], beat.get("time") or timestamp()

    def _wait_for_end(self, number: int, check: Callable[[], None]) -> None:
        entry = self.entries.read(number)
        seen, since = None, time.monotonic()
        while not (beat := self._beat(number)).get("ended") and not _has_died(entry):
            if seen is None:
                log.info(
                    "Waiting for run %s, which has the turn of %s.", entry["run_id"], self.name
                )
            if beat != seen:
                seen, since = beat, time.monotonic()
            elif time.monotonic() - since > STALE_SECONDS:
                log.warning("Run %s gives no sign of life. Taking its turn.", entry["run_id"])
                return
            check()
            time.sleep(BEAT_SECONDS / 5)

    def _beat(self, number: int) -> dict[str, Any]:
        return _BEAT.read(self.folder, _beat_name(number)) or {}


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
        self._replaced |= self._turns.entries.exists(self._number + 1)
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
        beat = _BEAT.encode({"time": timestamp(), "ended": ended})
        self._turns.folder.write(_beat_name(self._number), beat)


def _beat_name(number: int) -> str:
    return f"{number:06}.beat.json"


def _machine() -> str:
    """Containers can share a host name, but not their process ids."""
    try:
        return f"{socket.gethostname()} {psutil.boot_time():.0f} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _has_died(entry: dict[str, Any]) -> bool:
    if entry["machine"] != _machine():
        return False
    try:
        return psutil.Process(entry["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
