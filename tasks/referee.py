"""Where a store can't choose among writers, Prefect's database does, by a variable's name."""

import contextlib
from collections.abc import Iterator
from functools import partial

from prefect import get_client
from prefect.client.schemas.actions import VariableCreate
from prefect.exceptions import ObjectAlreadyExists

from thorflow.registry.locks import OF_ALIASES, Locks
from thorflow.registry.versions import Registry
from thorflow.storage.document import digest


@contextlib.contextmanager
def moving_aliases(store: str, name: str, by: str) -> Iterator[None]:
    """For single-writer mode. With the run's own lock, a rollback could wait for hours."""
    locks = Locks(store, Registry(store, name).name + OF_ALIASES)
    if locks.folder.is_exclusive:
        yield
        return
    lock = locks.take(by, referee=partial(through_prefect, locks.folder.url))
    try:
        yield
    finally:
        lock.end()


@contextlib.contextmanager
def through_prefect(locks_url: str, number: int) -> Iterator[bool]:
    """A concurrency limit would not do: a server forgets its leases when it stops, and the server
    of a `thorflow run` stops with the command."""
    name = f"thorflow_turn_{digest(locks_url)[:16]}_{number}"
    with get_client(sync_client=True) as client:
        try:
            client.create_variable(VariableCreate(name=name, value=number))
        except ObjectAlreadyExists:
            yield False
            return
        try:
            yield True
        finally:
            client.delete_variable_by_name(name)
