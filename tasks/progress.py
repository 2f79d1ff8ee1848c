"""A stage's progress, for Prefect's UI and for whoever started the flow in this process."""

import logging
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.runtime import flow_run

from thorflow.tasks.artifacts import remove_earlier
from thorflow.tasks.attempt import current_attempt

Listener = Callable[[str, int, int, str], None]
"""Gets the activity's name, how much is done, the total, and a line of detail."""

listener: ContextVar[Listener | None] = ContextVar("listener", default=None)

_SECONDS_BETWEEN_UPDATES = 15

log = logging.getLogger(__name__)


class ProgressReport:
    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._artifact: UUID | None = None
        self._next_update = 0.0

    def __call__(self, done: int, total: int, detail: str = "") -> None:
        attempt = current_attempt()
        attempt.note_progress(self._activity, done)
        attempt.check()
        if listen := listener.get():
            listen(self._activity, done, total, detail)
        if done < total and time.monotonic() < self._next_update:
            return
        self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
        log.info("%s %d/%d  %s", self._activity, done, total, detail)
        percent = round(100 * done / total, 1)
        try:
            if self._artifact is None:
                remove_earlier("progress", self._activity)
                created = create_progress_artifact(percent, description=self._activity)
                self._artifact = cast(UUID, created)
            else:
                update_progress_artifact(self._artifact, percent)
            _tag_run(f"{self._activity} {percent:.0f}%" if done < total else None)
        except Exception as error:  # Hours of training are worth more than a bar in the UI.
            log.warning("Prefect did not take a progress update: %s", error)


def _tag_run(text: str | None) -> None:
    """The UI keeps a run's tags up to date by itself, and not its artifacts."""
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(UUID(flow_run.id))
        tags = [tag for tag in run.tags if not re.fullmatch(r"\w+ing \d+%", tag)]
        tags += [text] if text else []
        if tags != run.tags:
            client.update_flow_run(run.id, tags=tags)
