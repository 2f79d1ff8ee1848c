"""A rank's entry point: joins the cluster, calls functions on request, and reports."""

import faulthandler
import logging
import os
import pkgutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from thorflow.cluster.devices import chosen_device_id
from thorflow.cluster.events import SCHEDULER, SUPERVISOR, Event, EventReader, EventWriter
from thorflow.cluster.heartbeat import heart
from thorflow.cluster.lifeline import die_with_parent
from thorflow.cluster.out_of_memory import sign_of
from thorflow.cluster.plan import GRAPHS_VARIABLE, STANDARD_OPERATORS_VARIABLE
from thorflow.errors import OutOfMemoryError, ThorflowError
from thorflow.settings import Device


class _ForwardedLog(logging.Handler):
    def __init__(self, events: EventWriter) -> None:
        super().__init__()
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        self._events.send("log", level=record.levelno, message=self.format(record))


def main(scratch: Path, device: Device, ranks: int) -> None:
    die_with_parent()
    faulthandler.enable()
    if device == "CPU":  # Elsewhere MindSpore's cache holds more, and has not been tried.
        os.environ.pop("MS_COMPILER_CACHE_ENABLE", None)
        os.environ["MS_COMPILER_CACHE_PATH"] = os.environ[GRAPHS_VARIABLE] = str(scratch / "graphs")
    # `msrun` starts its scheduler with the same command as the ranks.
    is_scheduler = os.environ.get("MS_ROLE") == "MS_SCHED"
    events = EventWriter(scratch, SCHEDULER if is_scheduler else os.environ["RANK_ID"])
    events.send("started", pid=os.getpid())
    heart.send = lambda patience: events.send("beat", patience=patience)
    logger = logging.getLogger("thorflow")
    logger.setLevel(logging.INFO)
    logger.addHandler(_ForwardedLog(events))
    logger.propagate = False

    try:
        _join_cluster(device, ranks, is_scheduler)
        if is_scheduler:
            return
        for request in _requests(scratch):
            events.send("result", value=_call(request, events))
    except Exception as error:
        if isinstance(error, ThorflowError):
            events.send("error", error=type(error).__name__, message=str(error))
        elif sign := sign_of(error):
            events.send("error", error=OutOfMemoryError.__name__, message=sign)
        else:
            message = traceback.format_exc().rstrip()
            events.send("error", error=type(error).__name__, message=message)
        # The supervisor ends all ranks. Leaving first would bury this error under the peers' own.
        while True:
            signal.pause()


def _join_cluster(device: Device, ranks: int, is_scheduler: bool) -> None:
    import mindspore
    import mindspore.communication

    from thorflow.training.runtime import divide_cpu_threads, prefer_fast_cpu_paths

    mindspore.set_device(device, chosen_device_id(device) if ranks == 1 else None)
    if device == "Ascend" and not is_scheduler:
        # Its default of 900 s would end a wait in a collective before HCCL's own limit does.
        seconds = int(os.environ["HCCL_EXEC_TIMEOUT"])
        mindspore.device_context.ascend.op_debug.execute_timeout(seconds)
    if device == "CPU" and not is_scheduler:
        prefer_fast_cpu_paths()
        standard = os.environ[STANDARD_OPERATORS_VARIABLE] == "1"
        divide_cpu_threads(int(os.environ["OMP_NUM_THREADS"]), standard)
    if ranks > 1:
        mindspore.communication.init()


def _requests(scratch: Path) -> Iterator[Event]:
    supervisor = EventReader(scratch, SUPERVISOR)
    while True:
        for request in supervisor.new_events():
            if request["kind"] == "stop":
                return
            yield request
        time.sleep(0.05)


def _call(request: Event, events: EventWriter) -> Any:
    sys.path.extend(request["import_path"])
    function = pkgutil.resolve_name(request["function"])
    if not request["reports_progress"]:
        return function(request["argument"])
    return function(request["argument"], lambda value: events.send("progress", value=value))


if __name__ == "__main__":
    main(Path(sys.argv[1]), cast(Device, sys.argv[2]), int(sys.argv[3]))
