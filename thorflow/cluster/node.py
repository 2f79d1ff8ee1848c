"""One machine's ranks: starts them, tells what they do, and leaves no process behind."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from thorflow.cluster.devices import ASCEND_VISIBLE
from thorflow.cluster.events import (
    SCHEDULER,
    SUPERVISOR,
    Event,
    EventReader,
    EventWriter,
    LineFollower,
)
from thorflow.cluster.lifeline import PARENT_VARIABLE
from thorflow.cluster.out_of_memory import OomKiller
from thorflow.cluster.plan import ClusterPlan, rank_environment
from thorflow.settings import Section
from thorflow.storage.scratch import scratch_folder

SHOWN_LINES = 20
EXIT_SECONDS = 60
_CONNECT_SECONDS = 600
_MSRUN_SAW_EXIT = re.compile(r"Worker process (\d+) exit with exception\. Error code: (-?\d+)")


class Place(Section):
    """A node's place among the nodes, and where their ranks find each other."""

    index: int = 0
    address: str = "127.0.0.1"
    master: str = "127.0.0.1"
    port: int


class _Process:
    """A rank, or the scheduler."""

    def __init__(self, scratch: Path, name: str) -> None:
        self.name = name
        self.events = EventReader(scratch, name)
        # `msrun` chooses these names.
        self.output_path = scratch / (
            "scheduler.log" if name == SCHEDULER else f"worker_{name}.log"
        )
        self.output = LineFollower(self.output_path)
        self.pid: int | None = None
        self.stopped = False

    def status(self) -> str | None:
        try:
            return psutil.Process(self.pid).status() if self.pid else None
        except psutil.NoSuchProcess:
            return psutil.STATUS_ZOMBIE


class LocalNode:
    name = ""

    def __init__(self, plan: ClusterPlan, place: Place, env: Mapping[str, str | None]) -> None:
        self._cleanup = contextlib.ExitStack()
        scratch = self._cleanup.enter_context(scratch_folder())
        first = place.index * plan.ranks_each
        names = [*map(str, range(first, first + plan.ranks_each)), SCHEDULER]
        self._processes = [_Process(scratch, name) for name in names]
        self._requests = EventWriter(scratch, SUPERVISOR)
        self._launcher_log = LineFollower(scratch / "msrun.log")
        self._launcher_lines: list[str] = []
        self._codes: dict[int, int] = {}
        self._has_ended = False
        self._oom_killer = OomKiller()
        output = self._processes[0].output_path if plan.ranks == 1 else scratch / "msrun.log"
        if plan.rank_table:
            (scratch / "rank_table.json").write_text(json.dumps(plan.rank_table.as_json()))
        with output.open("wb") as file:
            self._launcher = subprocess.Popen(
                command(plan, place, scratch),
                cwd=scratch,
                env=environment(plan, place, env),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                # Ctrl-C is for the supervisor alone, which then ends them all.
                start_new_session=True,
            )

    def send(self, request: Event) -> None:
        first = self._processes[0]
        if request["kind"] != "interrupt":
            self._requests.send(**request)
        elif first.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(first.pid, signal.SIGTERM)

    def poll(self) -> list[Event]:
        # Deaths are noted before events are read, so that no last event is missed.
        ended = bool(self._exit_codes())
        statuses = {process: process.status() for process in self._processes}
        events = [e for process in statuses for e in self._follow(process, statuses[process])]
        oom_killed = self._oom_killer.has_just_killed()
        if dead := [process for process in statuses if statuses[process] == psutil.STATUS_ZOMBIE]:
            events += self._deaths(dead, oom_killed)
        if ended and not self._has_ended:
            self._has_ended = True
            events.append({"kind": "ended", "lines": self._launcher_lines[-SHOWN_LINES:]})
        return events

    def kill(self) -> None:
        """Each by its id: `msrun` detaches the ranks from its process group."""
        if self._launcher.poll() is None:  # Otherwise its children died with it.
            processes = psutil.Process(self._launcher.pid).children(recursive=True)
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._launcher.kill()
            self._launcher.wait()
            # A retry needs their memory, devices and port.
            deadline = time.monotonic() + EXIT_SECONDS
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                        time.sleep(0.01)
        self._cleanup.close()

    def _follow(self, process: _Process, status: str | None) -> Iterator[Event]:
        own = {"member": process.name}
        if lines := process.output.new_lines():
            yield own | {"kind": "output", "lines": lines}
        for event in process.events.new_events():
            if event["kind"] == "started":
                process.pid = event["pid"]
            yield own | event
        stopped = status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        if stopped != process.stopped:
            process.stopped = stopped
            yield own | {"kind": "stopped" if stopped else "continued"}

    def _deaths(self, dead: list[_Process], oom_killed: bool) -> Iterator[Event]:
        # `msrun` looks at its ranks once a second, and names the first that it finds dead.
        deadline = time.monotonic() + 2
        while not self._exit_codes() and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in dead:
            code = self._codes.get(process.pid or 0)
            yield {
                "member": process.name,
                "kind": "died",
                "code": code,
                "oom_killed": oom_killed and code in (None, -signal.SIGKILL),
            }
            process.pid = None

    def _exit_codes(self) -> dict[int, int]:
        lines = self._launcher_log.new_lines()
        self._launcher_lines += lines
        self._codes |= {int(p): int(code) for p, code in _MSRUN_SAW_EXIT.findall("\n".join(lines))}
        if (code := self._launcher.poll()) is not None:
            self._codes[self._launcher.pid] = code
        return self._codes


def command(plan: ClusterPlan, place: Place, scratch: Path) -> list[str]:
    rank = ["-P", "-m", "thorflow.training.rank", str(scratch), plan.device, str(plan.ranks)]
    if plan.ranks == 1:
        return [sys.executable, *rank]
    return [
        *(sys.executable, "-P", "-m", "thorflow.cluster.msrun"),
        f"--worker_num={plan.ranks}",
        f"--local_worker_num={plan.ranks_each}",
        f"--node_rank={place.index}",
        f"--master_addr={place.master}",
        f"--master_port={place.port}",
        f"--cluster_time_out={_CONNECT_SECONDS}",
        *([f"--rank_table_file={scratch}/rank_table.json"] if plan.rank_table else []),
        f"--log_dir={scratch}",
        "--join=True",
        # No rank has this number, so `msrun` starts no `tail`, which could outlive it.
        f"--tail_worker_log={plan.ranks}",
        # `msrun` takes no path to an interpreter, only this name.
        *("python3", *rank),
    ]


def environment(plan: ClusterPlan, place: Place, extra: Mapping[str, str | None]) -> dict[str, str]:
    variables = {
        **os.environ,
        **rank_environment(plan),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
        "PYTHONUNBUFFERED": "1",
        "RANK_ID": "0",
        "RANK_TABLE_FILE": None,
        PARENT_VARIABLE: str(os.getpid()),
        **extra,
    }
    if plan.node_counts[0] > 1:
        variables["MS_WORKER_IP"] = place.address
        # Left alone, HCCL takes the first interface by name, which other nodes may not reach.
        is_chosen = variables.get("HCCL_IF_IP") or variables.get("HCCL_SOCKET_IFNAME")
        if plan.device == "Ascend" and not is_chosen:
            variables["HCCL_IF_IP"] = place.address
    if plan.rank_table:
        devices = plan.rank_table.servers[place.index].devices
        variables[ASCEND_VISIBLE] = ",".join(str(number) for number, _ in devices)
    return {name: value for name, value in variables.items() if value is not None}
