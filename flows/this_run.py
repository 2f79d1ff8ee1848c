"""What Prefect knows of the flow run: its deployment's values, its past and its successors."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterDeploymentId,
    FlowRunFilterExpectedStartTime,
)
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from thorflow.errors import InputError


@dataclass(frozen=True)
class ThisRun:
    flow_run: FlowRun
    deployed: Mapping[str, Any]
    """The deployment's own parameters."""
    states: list[State]
    """Since a person or the schedule started it. Resuming after a crash is no new start."""

    @classmethod
    def read(cls) -> "ThisRun":
        flow_run = cast(FlowRun, cast(FlowRunContext, FlowRunContext.get()).flow_run)
        if flow_run.deployment_id is None:
            return cls(flow_run, {}, [])
        with get_client(sync_client=True) as client:
            deployed = client.read_deployment(flow_run.deployment_id).parameters
            states = sorted(client.read_flow_run_states(flow_run.id), key=lambda s: s.timestamp)
        ends = [i for i, state in enumerate(states) if _waits_for_a_person(state)]
        return cls(flow_run, deployed, states[max(ends, default=-1) + 1 :])

    def name_after(self, subject: str) -> None:
        """In place of the two words that Prefect has drawn."""
        if re.fullmatch("[a-z]+-[a-z]+", self.flow_run.name):
            start = (self.flow_run.expected_start_time or datetime.now(UTC)).astimezone()
            with get_client(sync_client=True) as client:
                client.update_flow_run(self.flow_run.id, name=f"{subject} {start:%Y-%m-%d %H:%M}")

    def was_cancelled(self) -> bool:
        """If its worker died while cancelling it, it was resumed like any crashed run."""
        return any(state.is_cancelling() for state in self.states)

    def deadline(self, minutes: float | None) -> datetime | None:
        starts = (state.timestamp for state in self.states if state.is_running())
        return next(starts, datetime.now(UTC)) + timedelta(minutes=minutes) if minutes else None

    def superseded_by(self) -> str | None:
        """The name of a later run from the same schedule that is due as well."""
        own = self.flow_run
        if not (own.auto_scheduled and own.deployment_id and own.run_count == 1):
            return None
        due = FlowRunFilter(
            deployment_id=FlowRunFilterDeploymentId(any_=[own.deployment_id]),
            expected_start_time=FlowRunFilterExpectedStartTime(
                after_=own.expected_start_time, before_=datetime.now(UTC)
            ),
        )
        with get_client(sync_client=True) as client:
            others = client.read_flow_runs(
                flow_run_filter=due, sort=FlowRunSort.EXPECTED_START_TIME_DESC
            )
        for other in others:
            later = other.auto_scheduled and other.expected_start_time != own.expected_start_time
            cancelled = other.state is not None and other.state.is_cancelled()
            # One that has started has recorded other parameters than its schedule gave it.
            alike = other.parameters == own.parameters or other.created_by == own.created_by
            if later and alike and not cancelled:
                return other.name
        return None

    @contextlib.contextmanager
    def recording(self, parameters: dict[str, Any]) -> Iterator[None]:
        """Make these the run's parameters, which Retry and "Copy to new run" take.

        A run that is refused gets its own back, so that a retry reads the corrected recipe.
        """
        self._set_parameters(parameters)
        try:
            yield
        except InputError:
            self._set_parameters(self.flow_run.parameters)
            raise

    def _set_parameters(self, parameters: dict[str, Any]) -> None:
        if self.flow_run.deployment_id:  # No other run can be retried or copied.
            with get_client(sync_client=True) as client:
                client.update_flow_run(self.flow_run.id, parameters=parameters)


def parameters_of(flow_run_id: str) -> dict[str, Any]:
    """What that training run has recorded."""
    refusal = InputError(
        "settings_of must be the id of a flow run that has recorded its settings, and that "
        "Prefect still has. Empty it to use the recipe."
    )
    try:
        with get_client(sync_client=True) as client:
            parameters = client.read_flow_run(UUID(flow_run_id)).parameters
    except (ValueError, ObjectNotFound) as error:
        raise refusal from error
    if parameters.get("settings_of") != flow_run_id:
        raise refusal
    return parameters


def _waits_for_a_person(state: State) -> bool:
    return state.is_paused() or (state.is_final() and not state.is_crashed())
