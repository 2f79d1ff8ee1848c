"""Does by looking what the automations have failed to do by events.

A Prefect server that has just restarted holds back the events that follow one from before.
"""

import logging
from datetime import UTC, datetime, timedelta

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Crashed, Failed, Scheduled

from thorflow.deployments import automations

log = logging.getLogger(__name__)


def resume_stragglers() -> None:
    watched = FlowRunFilter.model_validate(
        {
            "tags": {"all_": [automations.TAG]},
            "deployment_id": {"is_null_": False},
            "state": {"type": {"any_": ["PENDING", "RUNNING", "CRASHED", "PAUSED"]}},
        }
    )
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=watched):
            if run.state and (state := _overdue_state(client, run, run.state)):
                log.warning("%s: %s. %s", run.name, state.name, state.message)
                client.set_flow_run_state(run.id, state, force=run.state.is_paused())


def _overdue_state(client: SyncPrefectClient, run: FlowRun, state: State) -> State | None:
    # The automations get twice their time.
    now = datetime.now(UTC)
    if state.is_paused():
        end = state.state_details.pause_timeout
        is_over = state.state_details.pause_reschedule and end and end <= now
        return Scheduled(name="Resuming", message=automations.PAUSE_IS_OVER) if is_over else None
    if state.is_crashed():
        if now - state.timestamp < 2 * automations.PAUSE_BEFORE_RESUMING:
            return None
        states = client.read_flow_run_states(run.id)
        since = now - timedelta(days=1)
        crashes = sum(past.is_crashed() and past.timestamp > since for past in states)
        if crashes >= automations.MOST_CRASHES_A_DAY:
            return Failed(message=f"It crashed {crashes} times in a day.")
        return Scheduled(name="Resuming", message=automations.RESUMING)
    running = state.is_running()
    limit = automations.SILENT_WHILE_RUNNING if running else automations.SILENT_WHILE_STARTING
    if state.timestamp > (since := now - 2 * limit):
        return None
    recent = {
        "occurred": {"since": since.isoformat()},
        "resource": {"id": [f"prefect.flow-run.{run.id}"]},
    }
    events = client.request("POST", "/events/filter", json={"filter": recent, "limit": 1})
    return None if events.json()["events"] else Crashed(message=automations.SILENT)
