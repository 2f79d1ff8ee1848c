"""Flow runs that no worker watches. If their process is killed, nobody is left to tell Prefect."""

import contextlib
import os
import socket

import psutil
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Crashed

_MACHINE = "thorflow.machine"
_PROCESS = "thorflow.pid"
_RUNNING = {"state": {"type": {"any_": ["RUNNING"]}}}
_KILLED = "Its process was killed. To continue it, run it again with its run_id."


def watch_over(flow_run: FlowRun) -> None:
    """Let a later run on this machine see whether this one has died, and do so for earlier ones."""
    if flow_run.deployment_id is None:
        with get_client(sync_client=True) as client:
            client.update_flow_run_labels(
                flow_run.id, {_MACHINE: _this_machine(), _PROCESS: os.getpid()}
            )
        crash_abandoned_runs()


def crash_abandoned_runs() -> None:
    unwatched = FlowRunFilter.model_validate(_RUNNING | {"deployment_id": {"is_null_": True}})
    with get_client(sync_client=True) as client:
        for run in filter(_has_died, client.read_flow_runs(flow_run_filter=unwatched)):
            its_tasks = TaskRunFilter.model_validate(_RUNNING | {"flow_run_id": {"any_": [run.id]}})
            for task in client.read_task_runs(task_run_filter=its_tasks):
                client.set_task_run_state(task.id, Crashed(message=_KILLED))
            client.set_flow_run_state(run.id, Crashed(message=_KILLED))


def _has_died(run: FlowRun) -> bool:
    if run.labels.get(_MACHINE) != _this_machine():
        return False
    try:
        return psutil.Process(int(run.labels[_PROCESS])).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _this_machine() -> str:
    """Containers can share a host name, but not their process ids."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()
