"""Runs a function on real ranks, and leaves no process behind however that ends."""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from thorflow.distributed.events import SUPERVISOR, EventWriter
from thorflow.distributed.lifeline import PARENT_VARIABLE
from thorflow.distributed.plan import ClusterPlan, free_port, rank_environment
from thorflow.distributed.supervisor import LAUNCHER_LOG, Supervisor, output_path, rank_output
from thorflow.errors import DeadlineError

_CONNECT_SECONDS = 300
_DEVICE_RELEASE_SECONDS = 60
# Prefect kills a cancelled run after 30 s.
_LAST_CHECKPOINT_SECONDS = 20


def call_on_ranks(
    function: str,
    argument: dict[str, Any],
    ranks: int,
    env: Mapping[str, str | None] | None = None,
) -> list[dict[str, Any]]:
    """Each CPU rank's result of `module:function`, for tests and benchmarks.

    The module is found as it would be here, but the ranks work in a scratch folder. A variable
    whose value in `env` is None is unset.
    """
    plan = ClusterPlan(device="CPU", ranks=ranks)
    import_path = [os.path.abspath(entry) for entry in sys.path]
    with contextlib.closing(Ranks(plan, env, import_path)) as running:
        return running.call(function, argument)


class Ranks:
    """They start at the first call and serve further ones. After a failure, they start anew."""

    def __init__(
        self,
        plan: ClusterPlan,
        env: Mapping[str, str | None] | None = None,
        import_path: Sequence[str] = (),
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` is called while they work, and stops them by raising."""
        self._check = check
        self._plan = plan
        self._env = env or {}
        self._import_path = import_path
        self._running = False
        self._cleanup = contextlib.ExitStack()

    def call(
        self, function: str, argument: dict[str, Any], report: Callable[[Any], None] | None = None
    ) -> list[Any]:
        """With `report`, the function gets a second argument, through which rank 0 reaches it."""
        try:
            if not self._running:
                self._start()
            self._requests.send(
                "call",
                function=function,
                argument=argument,
                reports_progress=report is not None,
                import_path=self._import_path,
            )
            return self._supervisor.results(report, self._check)
        except BaseException as error:
            told_to_stop = isinstance(error, DeadlineError) or not isinstance(error, Exception)
            try:
                if told_to_stop and self._running:
                    self._supervisor.interrupt(_LAST_CHECKPOINT_SECONDS)
            finally:
                self._kill()
            raise

    def close(self) -> None:
        try:
            # On CPU there is no device to release, and MindSpore takes seconds to leave a cluster.
            if self._running and self._plan.device != "CPU":
                self._requests.send("stop")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._launcher.wait(_DEVICE_RELEASE_SECONDS)
        finally:
            self._kill()

    def _start(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="thorflow-", ignore_cleanup_errors=True)
        scratch = Path(self._cleanup.enter_context(folder))
        output = output_path(scratch, "0") if self._plan.ranks == 1 else scratch / LAUNCHER_LOG
        with output.open("wb") as file:
            self._launcher = subprocess.Popen(
                _command(self._plan, scratch),
                cwd=scratch,
                env=_environment(self._plan, self._env),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                # Ctrl-C is for the supervisor alone, which then ends them all.
                start_new_session=True,
            )
        self._cleanup.callback(_kill_with_descendants, self._launcher)
        self._requests = EventWriter(scratch, SUPERVISOR)
        self._supervisor = Supervisor(self._launcher, scratch, self._plan)
        self._running = True

    def _kill(self) -> None:
        self._running = False
        self._cleanup.close()


def _command(plan: ClusterPlan, scratch: Path) -> list[str]:
    rank = ["-P", "-m", "thorflow.distributed.rank", str(scratch), plan.device, str(plan.ranks)]
    if plan.ranks == 1:
        return [sys.executable, *rank]
    return [
        *(sys.executable, "-P", "-m", "thorflow.distributed.msrun"),
        f"--worker_num={plan.ranks}",
        f"--local_worker_num={plan.ranks}",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
        f"--cluster_time_out={_CONNECT_SECONDS}",
        f"--log_dir={scratch}",
        "--join=True",
        # No rank has this number, so `msrun` starts no `tail`, which could outlive it.
        f"--tail_worker_log={plan.ranks}",
        # `msrun` takes no path to an interpreter, only this name.
        *("python3", *rank),
    ]


def _environment(plan: ClusterPlan, extra: Mapping[str, str | None]) -> dict[str, str]:
    environment = {
        **os.environ,
        **rank_environment(plan, verbose=rank_output.isEnabledFor(logging.DEBUG)),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
        "PYTHONUNBUFFERED": "1",
        "RANK_ID": "0",
        PARENT_VARIABLE: str(os.getpid()),
        **extra,
    }
    return {name: value for name, value in environment.items() if value is not None}


def _kill_with_descendants(launcher: subprocess.Popen[bytes]) -> None:
    """Each by its id: `msrun` detaches the ranks from its process group."""
    if launcher.poll() is not None:
        return  # Its children died with it.
    processes = psutil.Process(launcher.pid).children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    launcher.kill()
    launcher.wait()
    # A retry needs their memory, devices and port.
    deadline = time.monotonic() + _DEVICE_RELEASE_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
