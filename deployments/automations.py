"""What Prefect's server does with nobody watching. `prefect deploy` calls `install`."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.schemas.automations import Automation, AutomationCore
from prefect.exceptions import ObjectNotFound

from thorflow.errors import InputError
from thorflow.tasks.publish_model import REFUSED_EVENT
from thorflow.tasks.summary import STATE_NAMES

SILENT_WHILE_RUNNING = timedelta(seconds=90)
"""Three heartbeats."""
SILENT_WHILE_STARTING = timedelta(minutes=30)
"""A machine's first pull of a CANN image takes much of that."""
PAUSE_BEFORE_RESUMING = timedelta(seconds=10)
"""In it, a run that has crashed too often is given up instead."""
MOST_CRASHES_A_DAY = 20
TAG = "thorflow"
SILENT = "Its worker gives no sign of life."
RESUMING = "It goes on from its last checkpoint."
PAUSE_IS_OVER = "Its pause is over. It goes on from its last checkpoint."
_NEVER_RESUMED = [f"The flow was {state} and never resumed." for state in ("paused", "suspended")]
_PREFIX = "Thorflow: "
_TAKEN_CARE_OF = (
    "Completed",
    "Failed",
    "Cancelled",
    "AwaitingRetry",
    "Resuming",
    *STATE_NAMES.values(),
)

Json = dict[str, Any]


def install(notify: str | None = None, notify_after_hours: float = 26) -> Json:
    """Make the server's automations whose names begin with "Thorflow: " be these."""
    with get_client(sync_client=True) as client:
        wanted = _recovery()
        if notify:
            wanted |= _notifications(notification_block(client, notify), notify_after_hours)
        present = {a.name: a for a in _all_automations(client) if a.name.startswith(_PREFIX)}
        for name, (trigger, action) in wanted.items():
            automation = AutomationCore.model_validate(
                {"name": _PREFIX + name, "trigger": trigger, "actions": [action]}
            )
            old = present.get(automation.name)
            # One that is made anew has forgotten the runs that it was watching.
            if old and (old.trigger, old.actions) == (automation.trigger, automation.actions):
                del present[automation.name]
            else:
                client.create_automation(automation)
        for old in present.values():
            client.delete_automation(old.id)
    return {}


def _all_automations(client: SyncPrefectClient) -> list[Automation]:
    """The client's own `read_automations` gives only the first page."""
    found: list[Automation] = []
    while page := client.request("POST", "/automations/filter", json={"offset": len(found)}).json():
        found += map(Automation.model_validate, page)
    return found


def notification_block(client: SyncPrefectClient, block: str) -> UUID:
    kind, _, name = block.partition("/")
    try:
        document = client.read_block_document_by_name(name, kind, include_secrets=False)
    except ObjectNotFound as error:
        raise InputError(
            "Prefect has no notification block of that name. Make one on the UI's Blocks page, "
            "and name it as TYPE/NAME, such as slack-webhook/alerts."
        ) from error
    if not document.block_schema or "notify" not in document.block_schema.capabilities:
        raise InputError(f"The block {block} can't send notifications.")
    return document.id


def _recovery() -> dict[str, tuple[Json, Json]]:
    crashed = _set_state("CRASHED", "Crashed", SILENT)
    return {
        "notice a dead worker": (_silence(SILENT_WHILE_RUNNING, "Running", "heartbeat"), crashed),
        "notice a run that never starts": (
            _silence(SILENT_WHILE_STARTING, "Pending", "Submitting", "InfrastructurePending"),
            crashed,
        ),
        "resume a crashed run": (
            _silence(PAUSE_BEFORE_RESUMING, "Crashed", ended_by=_TAKEN_CARE_OF),
            _set_state("SCHEDULED", "Resuming", RESUMING),
        ),
        "resume a run whose pause is over": (
            _failures(_NEVER_RESUMED),
            _set_state("SCHEDULED", "Resuming", PAUSE_IS_OVER),
        ),
        "give up on a run that keeps crashing": (
            _runs("Crashed") | {"threshold": MOST_CRASHES_A_DAY, "within": timedelta(days=1)},
            _set_state("FAILED", "Failed", f"It crashed {MOST_CRASHES_A_DAY} times in a day."),
        ),
    }


def _notifications(block: UUID, hours: float) -> dict[str, tuple[Json, Json]]:
    def send(subject: str, body: str) -> Json:
        action = {"type": "send-notification", "block_document_id": block}
        return action | {"subject": _PREFIX + subject, "body": body}

    no_night = {"for_each": [], "posture": "Proactive", "within": timedelta(hours=hours)}
    return {
        "report a failure": (
            _runs("Failed", "TimedOut"),
            send(
                "{{ flow_run.name }} failed",
                "{{ event.resource['prefect.state-message'] }}\n{{ flow_run|ui_url }}",
            ),
        ),
        "report a refused promotion": (
            {"type": "event", "expect": [REFUSED_EVENT]},
            send("{{ event.payload.model }} did not become champion", "{{ event.payload.reason }}"),
        ),
        "report a night without a run": (
            _runs("Running", "heartbeat", tag="thorflow-nightly") | no_night,
            send("no nightly run", f"None has run for {hours:g} hours. Is the worker up?"),
        ),
    }


def _runs(*events: str, tag: str = TAG) -> Json:
    return {
        "type": "event",
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": {"prefect.resource.id": f"prefect.tag.{tag}"},
        "for_each": ["prefect.resource.id"],
        "expect": [f"prefect.flow-run.{event}" for event in events],
    }


def _failures(messages: list[str]) -> Json:
    failed = _runs("Failed")
    return failed | {"match": failed["match"] | {"prefect.state-message": messages}}


def _silence(length: timedelta, *after: str, ended_by: tuple[str, ...] = ("*",)) -> Json:
    start = [f"prefect.flow-run.{event}" for event in after]
    return _runs(*ended_by) | {"posture": "Proactive", "after": start, "within": length}


def _set_state(kind: str, name: str, message: str) -> Json:
    return {"type": "change-flow-run-state", "state": kind, "name": name, "message": message}
