"""Keeps a prune from removing what another process is using.

Each side first writes its lease and then looks for the other's, so at least one of them sees the
other. A prune leaves alone what a lease holds. A reader waits for a prune that is under way.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from thorflow.records.registry import LeaseRecord
from thorflow.storage.document import age, timestamp
from thorflow.storage.folder import Folder
from thorflow.storage.formats import LEASE
from thorflow.storage.processes import has_died, this_process

HEARTBEAT_SECONDS = 5.0
STALE_SECONDS = 60.0
"""How long a reader waits for a silent prune, by its own clock."""
ABANDONED = timedelta(hours=6)
"""Far more than clocks differ by, or than a store is away."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InUse:
    datasets: bool
    versions: set[str]


@contextlib.contextmanager
def using(store: Folder, *, datasets: bool = False, version: str | None = None) -> Iterator[None]:
    """Whoever can't write to the store still reads it, without this protection."""
    with contextlib.ExitStack() as cleanup:
        try:
            cleanup.enter_context(_held(store, datasets=datasets, version=version))
            _wait_for_removals(store)
        except Exception as error:  # Each file system has its own. The work reports a real fault.
            log.debug("Going on without a lease in %s: %s", store.url, error)
        yield


@contextlib.contextmanager
def removing(store: Folder) -> Iterator[InUse]:
    """Yields what must stay. Until it ends, nobody begins to use anything else."""
    with _held(store, removes=True):
        yield in_use(store)


def in_use(store: Folder) -> InUse:
    leases = _live_leases(store).values()
    return InUse(
        datasets=any(lease.datasets for lease in leases),
        versions={lease.version for lease in leases if lease.version},
    )


@contextlib.contextmanager
def _held(store: Folder, **claims: object) -> Iterator[None]:
    folder = store / "leases"
    name = f"{uuid.uuid4().hex}.json"
    ended = threading.Event()

    def beat() -> None:
        content = {**this_process().model_dump(), "time": timestamp(), **claims}
        LEASE.write(folder, name, LeaseRecord.model_validate(content))

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(Exception):
                beat()

    beat()
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        ended.set()
        heart.join(HEARTBEAT_SECONDS)
        with contextlib.suppress(Exception):  # If the store is away, the lease is abandoned.
            folder.delete(name)


def _live_leases(store: Folder) -> dict[str, LeaseRecord]:
    """It removes those of processes that are gone."""
    folder = store / "leases"
    live = {}
    for name in folder.children():
        if (lease := LEASE.read_if_whole(folder, name)) is None:
            continue
        if has_died(lease) or age(lease.time) > ABANDONED:
            folder.delete(name)
        else:
            live[name] = lease
    return live


def _wait_for_removals(store: Folder) -> None:
    seen = None
    since = time.monotonic()
    while removals := [lease for lease in _live_leases(store).values() if lease.removes]:
        if seen is None:
            log.info("Waiting for a prune of %s to end.", store.url)
        if removals != seen:
            seen = removals
            since = time.monotonic()
        elif time.monotonic() - since > STALE_SECONDS:
            return
        time.sleep(HEARTBEAT_SECONDS / 25)
