"""How a supervisor and its ranks talk: JSON lines, in a file for each, in a scratch folder."""

import json
import threading
from pathlib import Path
from typing import Any

SUPERVISOR = "supervisor"
SCHEDULER = "scheduler"
"""The name of the process in which `msrun`'s ranks find each other."""

Event = dict[str, Any]


class EventWriter:
    def __init__(self, scratch: Path, member: str) -> None:
        self._path = _events_path(scratch, member)
        self._lock = threading.Lock()

    def send(self, kind: str, **fields: Any) -> None:
        line = json.dumps({**fields, "kind": kind}) + "\n"
        with self._lock, self._path.open("a") as file:
            file.write(line)


class LineFollower:
    """Reads a file that is still being written, a whole line at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def new_lines(self) -> list[str]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                whole, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._offset += len(whole) + len(newline)
        return whole.decode(errors="replace").splitlines()


class EventReader:
    def __init__(self, scratch: Path, member: str) -> None:
        self._lines = LineFollower(_events_path(scratch, member))

    def new_events(self) -> list[Event]:
        return [json.loads(line) for line in self._lines.new_lines()]


def _events_path(scratch: Path, member: str) -> Path:
    return scratch / f"{member}.events"
