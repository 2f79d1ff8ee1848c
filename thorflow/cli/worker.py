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

from thorflow.distributed.lifeline import PARENT_VARIABLE, die_with_parent

POOL = "thorflow"
PREFECT = [sys.executable, "-P", "-m", "prefect", "--no-prompt"]
_GRACE_SECONDS = 30

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, limit: int, environment: Mapping[str, str]) -> None:
        self._limit, self._environment = limit, environment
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
        self._process.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
            psutil.wait_procs(family, max(0, deadline - time.monotonic()))
        finally:
            self._process.kill()
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(self._limit)],
            env={**self._environment, PARENT_VARIABLE: str(os.getpid())},
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,
            start_new_session=True,
        )


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.executable, [*PREFECT, "worker", "start", "--pool", POOL, "--limit", sys.argv[1]])
