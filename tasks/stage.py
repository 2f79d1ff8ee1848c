"""What the five tasks have in common: when they retry, and where their logs go."""

import logging
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler

from thorflow.errors import CorruptError, DivergedError, InputError

RETRY_DELAYS_SECONDS = [2.0, 15.0, 90.0]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

log = logging.getLogger(__name__)
_to_prefect = APILogHandler(logging.INFO)
_to_prefect.addFilter(lambda record: FlowRunContext.get() is not None)


def stage(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    # The store records what is finished. Prefect's own cache would be local, and pickled.
    return task(
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=RETRY_DELAYS_SECONDS,
        retry_jitter_factor=0.2,
        retry_condition_fn=_may_pass,
        cache_policy=NO_CACHE,
        persist_result=False,
    )(function)


def send_logs_to_prefect() -> None:
    """Show the library's log, which includes rank 0's, with the flow run."""
    library = logging.getLogger("thorflow")
    library.setLevel(library.level or logging.INFO)
    library.addHandler(_to_prefect)


def _may_pass(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    error = state.data
    if isinstance(error, InputError | DivergedError | CorruptError):
        return False
    if task_run.run_count <= task.retries:
        log.warning("%s failed and will be tried again. %s", task.name, error)
    return True
