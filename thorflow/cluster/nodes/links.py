"""Carries events between a supervisor and a node's agent. Each can tell that the other lives."""

import contextlib
import json
import queue
import threading
import time
from typing import IO

from thorflow.cluster.events import Event
from thorflow.storage.folder import Folder

_PING: Event = {"kind": "ping"}
_PIPE_PING_SECONDS = 0.5
_STORE_SECONDS = 2.0


class Link:
    """Threads do the waiting, so that a dead link never blocks its owner."""

    def __init__(self) -> None:
        self.fault: str | None = None
        """Why nothing more will come."""
        self.fault_lasts = False
        self.heard_at: float | None = None
        self._inbox = queue.SimpleQueue[Event]()
        self._outbox = queue.SimpleQueue[Event]()

    def send(self, event: Event) -> None:
        self._outbox.put(event)

    def receive(self) -> list[Event]:
        return _drain(self._inbox)

    def _deliver(self, events: list[Event]) -> None:
        self.heard_at = time.monotonic()
        for event in events:
            if event != _PING:
                self._inbox.put(event)


class PipeLink(Link):
    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        super().__init__()
        threading.Thread(target=self._read, args=(reader,), daemon=True).start()
        threading.Thread(target=self._write, args=(writer,), daemon=True).start()

    def _ended(self) -> None:
        self.fault = "the connection has ended"

    def _read(self, reader: IO[bytes]) -> None:
        with reader:
            for line in reader:
                # A login script may print, even without a line's end.
                _, found, rest = line.partition(b'[{"')
                with contextlib.suppress(ValueError):
                    self._deliver(json.loads(found + rest))
        self._ended()

    def _write(self, writer: IO[bytes]) -> None:
        with contextlib.suppress(OSError), writer:
            while self.fault is None:
                try:
                    events = [self._outbox.get(timeout=_PIPE_PING_SECONDS), *_drain(self._outbox)]
                except queue.Empty:
                    events = [_PING]
                writer.write(json.dumps(events).encode() + b"\n")
                writer.flush()


class StoreLink(Link):
    """Numbered files, each deleted by its reader. Unlike a stream from Kubernetes' API server, they
    outlast a restart of it."""

    def __init__(self, folder: Folder, *, is_agent: bool) -> None:
        super().__init__()
        self._folder = folder
        self._is_agent = is_agent
        self._own, self._other = ("up", "down") if is_agent else ("down", "up")
        self._sent = self._received = 0
        self._unsent: list[Event] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._exchange, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()

    def wait_closed(self) -> None:
        self._thread.join(_STORE_SECONDS)

    def _exchange(self) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(Exception):  # A lasting fault of the store shows as silence.
                self._take()
                if self._is_agent or self.heard_at is not None:
                    self._give()
            self._closed.wait(_STORE_SECONDS)

    def _take(self) -> None:
        while data := self._folder.read(name := f"{self._other}-{self._received}"):
            self._deliver(json.loads(data))
            self._received += 1
            self._folder.delete(name)

    def _give(self) -> None:
        # A write that seemed to fail may have been read, so its repeat must hold the same.
        self._unsent = self._unsent or _drain(self._outbox) or [_PING]
        self._folder.write(f"{self._own}-{self._sent}", json.dumps(self._unsent).encode())
        self._sent = self._sent + 1
        self._unsent = []


def _drain(events: queue.SimpleQueue[Event]) -> list[Event]:
    return [events.get() for _ in range(events.qsize())]
