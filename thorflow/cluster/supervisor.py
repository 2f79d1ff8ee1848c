"""Follows running ranks until all have a result, one has failed or they hang."""

import logging
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from thorflow.cluster.events import SCHEDULER, Event
from thorflow.cluster.node import SHOWN_LINES
from thorflow.cluster.out_of_memory import sign_in
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import (
    CorruptError,
    DivergedError,
    InputError,
    OutOfMemoryError,
    RankError,
    StoreError,
)

_POLL_SECONDS = 0.05
_PASSED_ON = {kind.__name__: kind for kind in (InputError, DivergedError, CorruptError, StoreError)}

log = logging.getLogger(__name__)
rank_output = logging.getLogger("thorflow.rank_output")
"""What the ranks print, MindSpore's log included, at level DEBUG."""


class Node(Protocol):
    name: str

    def send(self, request: Event) -> None: ...

    def poll(self) -> list[Event]: ...


class _Member:
    """A rank, or the scheduler."""

    def __init__(self, name: str, node: Node) -> None:
        self.title = "The scheduler" if name == SCHEDULER else f"Rank {name}"
        self.title += f" on {node.name}" if node.name else ""
        self.last_lines: list[str] = []
        self.failed_allocation: str | None = None
        """Kept apart, because a crash's stack pushes it out of the last lines."""
        self.has_started = False
        self.ending: Event | None = None
        self.death: Event | None = None
        self.heard_at = time.monotonic()
        self.patience = 0.0
        self.frozen_at: float | None = None

    def describe_death(self, code: int | None) -> str:
        if code is None:
            how = "ended without a result."
        elif code >= 0:
            how = f"exited with status {code}."
        else:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})."
        return "\n".join([f"{self.title} {how}", *self.last_lines])

    def lack_of_memory(self) -> str | None:
        """The sign, if that is what it has failed of."""
        if self.ending:
            error = self.ending.get("error")
            if error == OutOfMemoryError.__name__:
                return self.ending["message"]
            # MindSpore may log the cause, and then raise only what followed from it.
            return self.failed_allocation if error == RuntimeError.__name__ else None
        if not self.death:
            return None
        if self.death["oom_killed"]:
            return "Linux's OOM killer ended it."
        was_killed = self.death["code"] in (-signal.SIGKILL, -signal.SIGTERM)
        return None if was_killed else self.failed_allocation


class Supervisor:
    """Success comes from the ranks' own last events: `msrun` exits with 0 when interrupted."""

    def __init__(self, nodes: Sequence[Node], plan: ClusterPlan) -> None:
        self._nodes = nodes
        self._plan = plan
        each = plan.ranks_each
        self._members = {
            str(r): _Member(str(r), nodes[r // each]) for r in range(len(nodes) * each)
        }
        self._ranks = list(self._members.values())
        self._members[SCHEDULER] = _Member(SCHEDULER, nodes[0])
        self._node_endings: dict[str, Event] = {}

    def results(
        self, request: Event, report: Callable[[Any], None] | None, check: Callable[[], None]
    ) -> list[Any]:
        """Each rank's answer. `check` can end the wait by raising."""
        for node in self._nodes:
            node.send(request)
        for rank in self._ranks:
            rank.ending = None
            rank.failed_allocation = None
            self._note_beat(rank, None)
        while True:
            self._follow(report)
            endings = [rank.ending for rank in self._ranks if rank.ending]
            values = [ending["value"] for ending in endings if ending["kind"] == "result"]
            if len(values) == len(self._ranks):
                return values
            self._raise_failure()
            self._raise_hang()
            check()
            time.sleep(_POLL_SECONDS)

    def interrupt(self, seconds: float) -> None:
        """SIGTERM for rank 0. If it is training, it has this long to write a checkpoint."""
        first = self._ranks[0]
        if first.has_started:
            self._nodes[0].send({"kind": "interrupt"})
            self._wait(lambda: bool(first.ending or first.death), seconds)

    def stop(self, seconds: float) -> None:
        """Lets the ranks leave the cluster and release their devices."""
        for node in self._nodes:
            node.send({"kind": "stop"})
        self._wait(lambda: len(self._node_endings) == len(self._nodes), seconds)

    def _wait(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            self._follow(None)

    def _follow(self, report: Callable[[Any], None] | None) -> None:
        progress = []
        for node in self._nodes:
            for event in node.poll():
                if "member" not in event:
                    self._node_endings[node.name] = event
                elif event["kind"] != "progress":
                    self._note(self._members[event["member"]], event)
                elif event["member"] == "0":
                    progress.append(event["value"])
        if report:  # It may raise, so it comes after the events are noted.
            for value in progress:
                report(value)

    def _note(self, member: _Member, event: Event) -> None:
        match event["kind"]:
            case "output":
                for line in event["lines"]:
                    rank_output.debug("%s: %s", member.title, line)
                member.last_lines = [*member.last_lines, *event["lines"]][-SHOWN_LINES:]
                if sign := sign_in("\n".join(event["lines"])):
                    member.failed_allocation = sign
            case "started":
                member.has_started = True
            case "beat":
                self._note_beat(member, event["patience"])
            # The ranks mostly say the same, so rank 0 speaks for all.
            case "log" if member is self._ranks[0]:
                log.log(event["level"], "%s", event["message"])
            case "log":
                rank_output.debug("%s: %s", member.title, event["message"])
            case "stopped" | "continued":
                member.frozen_at = time.monotonic() if event["kind"] == "stopped" else None
            case "died":
                member.death = event
            case "result" | "error":
                member.ending = event

    def _note_beat(self, member: _Member, patience: float | None) -> None:
        least = self._plan.hang_seconds
        most = self._plan.start_seconds
        member.heard_at = time.monotonic()
        member.patience = max(least, most if patience is None else min(patience, most))

    def _raise_hang(self) -> None:
        now = time.monotonic()
        for member in self._members.values():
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

    def _raise_failure(self) -> None:
        # Lack of memory, a loss or a death comes first: it causes whatever the peers then report.
        members = self._members.values()
        for member in members:
            if sign := member.lack_of_memory():
                raise OutOfMemoryError(f"{member.title} ran out of memory: {sign}")
        for ending in self._node_endings.values():
            if ending["kind"] == "lost":
                is_lack = "(OOMKilled)" in ending["message"]  # Kubernetes' word, for a whole pod.
                raise (OutOfMemoryError if is_lack else RankError)(ending["message"])
        if dead := [(m, m.death["code"]) for m in members if m.death and not m.ending]:
            member, code = min(dead, key=lambda pair: pair[1] is None)
            raise RankError(member.describe_death(code))
        for member in members:
            if member.ending and member.ending["kind"] == "error":
                kind = member.ending["error"]
                message = member.ending["message"]
                if kind in _PASSED_ON:
                    raise _PASSED_ON[kind](message)
                raise RankError(f"{member.title} failed:\n{message}")
        for ending in self._node_endings.values():
            said = next((member.last_lines for member in members if member.last_lines), [])
            raise RankError(
                "\n".join(["The ranks ended without a result.", *ending["lines"], *said])
            )
