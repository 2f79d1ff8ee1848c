"""Follows running ranks until all have a result, one has failed or they hang."""

import contextlib
import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from thorflow.distributed.events import SCHEDULER, Event, EventReader, LineFollower
from thorflow.distributed.plan import ClusterPlan
from thorflow.errors import CorruptError, DivergedError, InputError, RankError, StoreError

LAUNCHER_LOG = "msrun.log"
_POLL_SECONDS = 0.05
_SHOWN_LINES = 20
_PASSED_ON = {kind.__name__: kind for kind in (InputError, DivergedError, CorruptError, StoreError)}
_MSRUN_SAW_EXIT = re.compile(r"Worker process (\d+) exit with exception\. Error code: (-?\d+)")

log = logging.getLogger(__name__)
rank_output = logging.getLogger("thorflow.rank_output")
"""What the ranks print, MindSpore's log included, at level DEBUG."""


def output_path(scratch: Path, member: str) -> Path:
    """Where `msrun` sends a process's output."""
    return scratch / ("scheduler.log" if member == SCHEDULER else f"worker_{member}.log")


class _Member:
    """A rank, or the scheduler."""

    def __init__(self, scratch: Path, name: str) -> None:
        self.name = name
        self.title = "The scheduler" if name == SCHEDULER else f"Rank {name}"
        self.events = EventReader(scratch, name)
        self.output = LineFollower(output_path(scratch, name))
        self.last_lines: list[str] = []
        self.pid: int | None = None
        self.ending: Event | None = None
        self.heard_at = time.monotonic()
        self.patience = 0.0
        self.frozen_at: float | None = None

    def is_gone(self) -> bool:
        try:
            status = psutil.Process(self.pid).status() if self.pid else None
        except psutil.NoSuchProcess:
            return True
        frozen = status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        self.frozen_at = (self.frozen_at or time.monotonic()) if frozen else None
        return status == psutil.STATUS_ZOMBIE


class Supervisor:
    """Success comes from the ranks' own last events: `msrun` exits with 0 when interrupted."""

    def __init__(self, launcher: subprocess.Popen[bytes], scratch: Path, plan: ClusterPlan) -> None:
        self._launcher, self._plan = launcher, plan
        self._launcher_log = LineFollower(scratch / LAUNCHER_LOG)
        self._launcher_lines: list[str] = []
        self._codes: dict[int, int] = {}
        self._ranks = [_Member(scratch, str(rank)) for rank in range(plan.ranks)]
        self._members = [*self._ranks, _Member(scratch, SCHEDULER)]

    def results(self, report: Callable[[Any], None] | None, check: Callable[[], None]) -> list[Any]:
        """Each rank's answer to the latest request. `check` can end the wait by raising."""
        for rank in self._ranks:
            rank.ending = None
            self._note_beat(rank, None)
        while True:
            # Deaths are noted before events are read, so that no last event is missed.
            launcher_ended = self._launcher.poll() is not None or bool(self._exit_codes())
            gone = [member for member in self._members if member.is_gone()]
            for member in self._members:
                self._follow(member, report)
            endings = [rank.ending for rank in self._ranks if rank.ending]
            values = [ending["value"] for ending in endings if ending["kind"] == "result"]
            if len(values) == len(self._ranks):
                return values
            self._raise_failure(gone, launcher_ended)
            self._raise_hang()
            check()
            time.sleep(_POLL_SECONDS)

    def interrupt(self, seconds: float) -> None:
        """SIGTERM for rank 0. If it is training, it has this long to write a checkpoint."""
        first, deadline = self._ranks[0], time.monotonic() + seconds
        if first.pid is None or first.is_gone():
            return
        with contextlib.suppress(ProcessLookupError):
            os.kill(first.pid, signal.SIGTERM)
        while not (first.ending or first.is_gone()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            self._follow(first, None)

    def _follow(self, member: _Member, report: Callable[[Any], None] | None) -> None:
        for line in member.output.new_lines():
            rank_output.debug("%s: %s", member.title, line)
            member.last_lines = [*member.last_lines, line][-_SHOWN_LINES:]
        # The ranks mostly say the same, so rank 0 speaks for all.
        speaks = member is self._ranks[0]
        for event in member.events.new_events():
            match event["kind"]:
                case "started":
                    member.pid = event["pid"]
                case "beat":
                    self._note_beat(member, event["patience"])
                case "log" if speaks:
                    log.log(event["level"], "%s", event["message"])
                case "log":
                    rank_output.debug("%s: %s", member.title, event["message"])
                case "progress" if speaks and report:
                    report(event["value"])
                case "result" | "error":
                    member.ending = event

    def _note_beat(self, member: _Member, patience: float | None) -> None:
        least, most = self._plan.hang_seconds, self._plan.start_seconds
        member.heard_at = time.monotonic()
        member.patience = max(least, most if patience is None else min(patience, most))

    def _raise_hang(self) -> None:
        now = time.monotonic()
        for member in self._members:
            if member.frozen_at and now - member.frozen_at > self._plan.hang_seconds:
                raise RankError(f"{member.title} hangs: a signal or a debugger has stopped it.")
        # One slow rank makes all the others wait, so they hang only when none has an excuse.
        working = [rank for rank in self._ranks if rank.ending is None]
        if all(now - rank.heard_at > rank.patience for rank in working):
            rank = min(working, key=lambda rank: rank.heard_at)
            limit = "start" if rank.patience == self._plan.start_seconds else "hang"
            raise RankError(
                f"The ranks hang: there has been no heartbeat for {now - rank.heard_at:.0f} s. "
                f"{rank.title} fell silent first. If they are only slow, raise "
                f"cluster.{limit}_seconds."
            )

    def _raise_failure(self, gone: list[_Member], launcher_ended: bool) -> None:
        # A death comes first: it is the cause of whatever the peers then report.
        if dead := [member for member in gone if member.ending is None]:
            raise RankError(self._describe_death(dead))
        for member in self._members:
            if member.ending and member.ending["kind"] == "error":
                kind, message = member.ending["error"], member.ending["message"]
                if kind in _PASSED_ON:
                    raise _PASSED_ON[kind](message)
                raise RankError(f"{member.title} failed:\n{message}")
        if launcher_ended:
            lines = self._launcher_lines[-_SHOWN_LINES:]
            lines += next((member.last_lines for member in self._members if member.last_lines), [])
            raise RankError("\n".join(["The ranks ended without a result.", *lines]))

    def _describe_death(self, dead: list[_Member]) -> str:
        # `msrun` looks at its ranks once a second, and names the first that it finds dead.
        deadline = time.monotonic() + 2
        while not (codes := self._exit_codes()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        member = next((member for member in dead if member.pid in codes), dead[0])
        code = codes.get(member.pid or 0)
        if code is None:
            how = "ended without a result."
        elif code >= 0:
            how = f"exited with status {code}."
        else:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})."
            if -code == signal.SIGKILL:
                how += " The machine may have run out of memory."
        return "\n".join([f"{member.title} {how}", *member.last_lines])

    def _exit_codes(self) -> dict[int, int]:
        lines = self._launcher_log.new_lines()
        self._launcher_lines += lines
        self._codes |= {int(p): int(code) for p, code in _MSRUN_SAW_EXIT.findall("\n".join(lines))}
        if (code := self._launcher.poll()) is not None:
            self._codes[self._launcher.pid] = code
        return self._codes
