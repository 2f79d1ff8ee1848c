"""Runs a function on real ranks, and leaves no process behind however that ends."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil

from thorflow.distributed.events import REQUEST
from thorflow.distributed.lifeline import PARENT_VARIABLE
from thorflow.distributed.plan import ClusterPlan, free_port, rank_environment
from thorflow.distributed.supervisor import LAUNCHER_LOG, Supervisor, output_path, rank_output

_CONNECT_SECONDS = 300
_DEVICE_RELEASE_SECONDS = 60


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
    return launch(plan, function, argument, env=env, import_path=import_path)


def launch(
    plan: ClusterPlan,
    function: str,
    argument: dict[str, Any],
    *,
    report: Callable[[Any], None] | None = None,
    env: Mapping[str, str | None] | None = None,
    import_path: list[str] | None = None,
) -> list[Any]:
    """With `report`, the function gets a second argument, through which rank 0 reaches it."""
    request = plan.model_dump() | {
        "function": function,
        "argument": argument,
        "reports_progress": report is not None,
        "import_path": import_path or [],
    }
    with tempfile.TemporaryDirectory(prefix="thorflow-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        (scratch / REQUEST).write_text(json.dumps(request))
        output = output_path(scratch, "0") if plan.ranks == 1 else scratch / LAUNCHER_LOG
        with output.open("wb") as file:
            launcher = subprocess.Popen(
                _command(plan.ranks, scratch),
                cwd=scratch,
                env=_environment(plan, env or {}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                # Ctrl-C is for the supervisor alone, which then ends them all.
                start_new_session=True,
            )
        try:
            results = Supervisor(launcher, scratch, plan.ranks, report).results()
            if plan.device != "CPU":
                with contextlib.suppress(subprocess.TimeoutExpired):
                    launcher.wait(_DEVICE_RELEASE_SECONDS)
            return results
        finally:
            _kill_with_descendants(launcher)


def _command(ranks: int, scratch: Path) -> list[str]:
    rank = ["-P", "-m", "thorflow.distributed.rank", str(scratch)]
    if ranks == 1:
        return [sys.executable, *rank]
    return [
        *(sys.executable, "-P", "-m", "thorflow.distributed.msrun"),
        f"--worker_num={ranks}",
        f"--local_worker_num={ranks}",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
        f"--cluster_time_out={_CONNECT_SECONDS}",
        f"--log_dir={scratch}",
        "--join=True",
        # No rank has this number, so `msrun` starts no `tail`, which could outlive it.
        f"--tail_worker_log={ranks}",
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
