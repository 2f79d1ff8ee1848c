"""The flows by which a person moves a model's champion."""

from collections.abc import Callable

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed

from thorflow.errors import InputError
from thorflow.flows import form
from thorflow.flows.this_run import ThisRun
from thorflow.records.registry import Move
from thorflow.registry import promotion
from thorflow.registry.versions import Registry
from thorflow.settings import Settings
from thorflow.tasks.credentials import credentials_of
from thorflow.tasks.model_page import show_model
from thorflow.tasks.referee import moving_aliases
from thorflow.tasks.stage import send_logs_to_prefect


@flow(persist_result=False)
def promote(
    name: form.ModelName,
    reason: form.Reason,
    version: form.Version = None,
    store: form.Store = None,
    credentials: form.Credentials = None,
) -> State[Move]:
    """Make a version champion, whatever the gate said. That lifts a hold.

    Args:
        name: The name under which it is published.
        reason: It goes into the model's history.
        version: If empty: the latest.
        store: Folder or URL of the store. If empty: thorflow-store.
        credentials: The name of a block, secret/NAME or aws-credentials/NAME. Never a secret.
    """

    def move(registry: Registry, by: str) -> Move:
        number = registry.resolve(str(version or "latest")).number
        return promotion.promote(registry, number, by, reason)

    return _moved(name, store, credentials, move)


@flow(persist_result=False)
def rollback(
    name: form.ModelName,
    reason: form.Reason,
    version: form.Version = None,
    lift: form.Lift = False,
    store: form.Store = None,
    credentials: form.Credentials = None,
) -> State[Move]:
    """Return to an earlier champion, and hold it, so that no run replaces it.

    Args:
        name: The name under which it is published.
        reason: It goes into the model's history.
        version: If empty: the champion before this one.
        lift: Keep today's champion, and let runs replace it again.
        store: Folder or URL of the store. If empty: thorflow-store.
        credentials: The name of a block, secret/NAME or aws-credentials/NAME. Never a secret.
    """

    def move(registry: Registry, by: str) -> Move:
        if lift and version:
            raise InputError("Lifting the hold moves nothing, so leave the version empty.")
        if lift:
            return promotion.lift_hold(registry, by, reason)
        return promotion.roll_back(registry, version, by, reason)

    return _moved(name, store, credentials, move)


def _moved(
    name: str, store: str | None, credentials: str | None, move: Callable[[Registry, str], Move]
) -> State[Move]:
    send_logs_to_prefect()
    this = ThisRun.read()
    by = f"flow run {this.flow_run.id}"
    with credentials_of(credentials):
        registry = Registry(form.typed(store) or Settings().store, form.typed(name))
        this.name_after(registry.name)
        if registry.latest.version() is None:
            raise registry.absent("latest")
        with moving_aliases(registry.store.url, registry.name, str(this.flow_run.id)):
            # A run that is resumed or retried must not roll back a second time.
            earlier = (each for each in registry.champion.moves() if each.by == by)
            made = (this.flow_run.run_count > 1 and next(earlier, None)) or move(registry, by)
        show_model(registry.store.url, registry.name, credentials)
    message = f"The champion is {registry.name}@{made.version}. {made.reason}"
    return Completed(message=message, data=made)
