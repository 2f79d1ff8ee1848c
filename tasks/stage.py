"""What the tasks have in common: when they retry, and where their logs go."""

import functools
import logging
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.context import FlowRunContext
from prefect.exceptions import Pause, TerminationSignal
from prefect.logging.handlers import APILogHandler
from prefect.states import Completed

from thorflow.errors import (
    CorruptError,
    DivergedError,
    InputError,
    OutOfMemoryError,
    StoppedError,
    ThorflowError,
)
from thorflow.tasks.attempt import current_attempt

MOST_RETRIES = 100
MOST_FAILURES_IN_A_ROW = 6
# By the number of the retry, and the last one repeats. Devices and ports are free again by then.
RETRY_DELAYS_SECONDS = [2.0, 5.0, 10.0]
_LASTING = (InputError, DivergedError, CorruptError, StoppedError)

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

log = logging.getLogger(__name__)
_to_prefect = APILogHandler(logging.INFO)
_to_prefect.addFilter(lambda record: FlowRunContext.get() is not None)


def stage(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    def counted(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        attempt = current_attempt()
        attempt.check()
        try:
            result = function(*arguments, **keywords)
        except _LASTING:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(
                f"The flow's own process ran out of memory in {function.__name__}. Free some, or "
                "raise its limit, and run again with the same run_id."
            ) from error
        except Exception:
            attempt.note_failure()
            raise
        attempt.failures = 0
        return result

    @functools.wraps(function)
    def stoppable(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Any:
        try:
            return counted(*arguments, **keywords)
        except (Pause, TerminationSignal) as stop:  # Prefect would show the task as failed.
            current_attempt().stop = stop
            return Completed(name="Stopped", message="The run was paused, cancelled or stopped.")

    # The store records what is finished. Prefect's own cache would be local, and pickled.
    return _Stage(
        stoppable,
        retries=MOST_RETRIES,
        retry_delay_seconds=RETRY_DELAYS_SECONDS,
        retry_jitter_factor=0.2,
        retry_condition_fn=_may_pass,
        cache_policy=NO_CACHE,
        persist_result=False,
    )


class _Stage(Task[Parameters, Result]):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = super().__call__(*arguments, **keywords)
        if stop := current_attempt().stop:
            raise stop
        return result


def send_logs_to_prefect() -> None:
    """Show the library's log, which includes rank 0's, with the flow run."""
    library = logging.getLogger("thorflow")
    library.setLevel(library.level or logging.INFO)
    library.addHandler(_to_prefect)
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_drop_needless_traceback)


def _drop_needless_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], ThorflowError):
        record.exc_info = None
    return True


def _may_pass(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    error = state.data
    if isinstance(error, _LASTING) or current_attempt().failures >= MOST_FAILURES_IN_A_ROW:
        return False
    log.warning("%s failed and will be tried again. %s", task.name, error)
    return True
