"""What Prefect knows of the flow run: its deployment's values, its past and its successors."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from prefect import get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterDeploymentId,
    FlowRunFilterExpectedStartTime,
)
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext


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
        ends = [i for i, state in enumerate(states) if state.is_final() and not state.is_crashed()]
        return cls(flow_run, deployed, states[max(ends, default=-1) + 1 :])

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
            if later and not cancelled and other.parameters == own.parameters:
                return other.name
        return None
