"""One execution of a flow: its lock, its deadline, and whether its retries get anywhere."""

import contextlib
import logging
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime

from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.runtime import flow_run

from thorflow.errors import DeadlineError, InputError, StoppedError
from thorflow.registry.locks import Lock
from thorflow.storage.folder import Folder

STORE_PATIENCE_SECONDS = 3600
_PROBE_SECONDS = 3

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    store: str | None = None
    deadline: datetime | None = None
    lock: Lock | None = None
    stop: BaseException | None = None
    """What has ended a task, for its flow to raise."""
    failures: int = 0
    """In a row, without progress between them."""
    _furthest: dict[str, int] = field(default_factory=dict)

    def check(self) -> None:
        """Raises if the work must stop."""
        # Prefect itself heeds Pause only between tasks.
        if context := FlowRunContext.get():
            context.flow_run_suspension_request.raise_if_requested()
        if self.deadline and datetime.now(UTC) >= self.deadline:
            raise DeadlineError(
                "The run is past its deadline_minutes. A retry goes on from its last checkpoint."
            )
        if self.lock:
            self.lock.check()

    def note_progress(self, activity: str, done: int) -> None:
        if done > self._furthest.get(activity, 0):
            self._furthest[activity] = done
            self.failures = 0

    def note_failure(self) -> None:
        """If the store is away, wait for it. Its absence uses up no retries."""
        give_up = time.monotonic() + STORE_PATIENCE_SECONDS
        waited = False
        while (fault := self._store_fault()) and time.monotonic() < give_up:
            if not waited:
                log.warning("Waiting up to an hour for the store %s. %s", self.store, fault)
            waited = True
            self.check()
            time.sleep(_PROBE_SECONDS)
        if fault:
            raise StoppedError(f"The store {self.store} has been away for an hour. {fault}")
        if not waited:
            self.failures += 1

    def _store_fault(self) -> Exception | None:
        try:
            if self.store:
                Folder(self.store).children()
        except InputError:
            raise
        except Exception as error:  # Each file system has its own.
            return error
        return None


_current: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


@contextlib.contextmanager
def attempting(store: str | None, deadline: datetime | None = None) -> Iterator[Attempt]:
    attempt = Attempt(store, deadline)
    token = _current.set(attempt)
    try:
        yield attempt
    finally:
        _current.reset(token)
        if attempt.lock:
            attempt.lock.end()
        _note_pause()


def _note_pause() -> None:
    """If its last event were a heartbeat, the automations would take a paused run for dead."""
    context = FlowRunContext.get()
    if context and context.flow_run_suspension_request.is_requested():
        resource = {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"}
        emit_event("prefect.flow-run.stopped", resource)


def current_attempt() -> Attempt:
    if (attempt := _current.get()) is None:
        raise RuntimeError("Thorflow's tasks run inside `attempting`.")
    return attempt
