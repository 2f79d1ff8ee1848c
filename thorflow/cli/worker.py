"""Prefect's process worker, as a child that is started again if it dies."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping

import psutil

from thorflow.cluster.lifeline import PARENT_VARIABLE, die_with_parent

POOL = "thorflow"
QUEUE_OF_ALIASES = "aliases"
PREFECT = [sys.executable, "-P", "-m", "prefect", "--no-prompt"]
_FLOW_SECONDS = 30
_WORKER_SECONDS = 5

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, options: list[str], environment: Mapping[str, str]) -> None:
        self._options = options
        self._environment = environment
        self._process = self._start()

    def revive(self) -> None:
        if (status := self._process.poll()) is not None:
            log.warning("The worker ended with status %d. Starting it again.", status)
            self._process = self._start()

    def close(self) -> None:
        """Its runs stop with a checkpoint. The next worker resumes them."""
        if self._process.poll() is not None:
            return
        family = psutil.Process(self._process.pid).children(recursive=True)
        try:
            # A worker that is told to stop may wait for its flows or kill them, so they go first.
            # Meanwhile it must take no new run.
            self._process.send_signal(signal.SIGSTOP)
            _end_flows(family)
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_WORKER_SECONDS)
        finally:
            self._process.kill()
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *self._options],
            env={**self._environment, PARENT_VARIABLE: str(os.getpid())},
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,
            start_new_session=True,
        )


def _end_flows(processes: list[psutil.Process]) -> None:
    def is_running_flow(process: psutil.Process) -> bool:
        try:
            return "prefect.engine" in process.cmdline()
        except psutil.NoSuchProcess:
            return False

    for process in filter(is_running_flow, processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    deadline = time.monotonic() + _FLOW_SECONDS
    while any(map(is_running_flow, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.executable, [*PREFECT, "worker", "start", "--pool", POOL, *sys.argv[1:]])
