"""Each model's keyed artifact. It belongs to no run, and says which moves it has seen."""

import logging
import re

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import Artifact

from thorflow.records.model import ModelRecord
from thorflow.registry.versions import Registry
from thorflow.report.nights import describe_nights
from thorflow.report.text import as_markdown
from thorflow.storage.document import digest
from thorflow.tasks.artifacts import page_link, shows_pages
from thorflow.tasks.credentials import credentials_of
from thorflow.workloads.report_parts import Link

_PREFIX = "model-"

log = logging.getLogger(__name__)


def show_model(store: str, name: str, credentials: str | None) -> None:
    try:
        with get_client(sync_client=True) as client:
            _show(client, Registry(store, name), credentials)
    except Exception as error:  # The store has it all the same.
        log.warning("Prefect did not take the page of %s: %s", name, error)


def refresh_model_pages(only_store: str | None = None) -> None:
    """After moves that no flow has made."""
    try:
        with get_client(sync_client=True) as client:
            pages = [page.metadata_ for page in _pages(client, f"{_PREFIX}%") if page.metadata_]
    except Exception as error:
        log.debug("Prefect did not list the models' pages: %s", error)
        return
    for page in pages:
        try:
            if only_store in (None, page["store"]):
                with credentials_of(page["credentials"] or None):
                    moves = _moves(Registry(page["store"], page["name"]))
                    if moves and moves != page["moves"]:
                        show_model(page["store"], page["name"], page["credentials"])
        except Exception as error:  # One store may be away, or another machine's.
            log.debug("A model's page is left as it is: %s", error)


def _show(client: SyncPrefectClient, registry: Registry, credentials: str | None) -> None:
    has_pages = shows_pages(client)

    def link(record: ModelRecord) -> Link | None:
        if record.flow_run_id is None:
            return None
        if has_pages:
            return page_link(record.flow_run_id, "Report", "Report")
        return Link.to(f"/v2/runs/flow-run/{record.flow_run_id}", "Run")

    place = {"store": registry.store.url, "name": registry.name}
    # A key has only small letters, digits and hyphens, and two stores may hold one name.
    key = f"{_PREFIX}{re.sub('[^a-z0-9]', '-', registry.name.lower())}-{digest(place)[:6]}"
    moves = _moves(registry)  # Before the page is read, so that a move meanwhile is not missed.
    report = describe_nights(registry, link)
    earlier = _pages(client, key)
    client.create_artifact(
        ArtifactCreate(
            key=key,
            type="markdown",
            description=report.verdict.splitlines()[0],
            data=as_markdown(report),
            metadata_=place | {"credentials": credentials or "", "moves": moves},
        )
    )
    for page in earlier:
        client.delete_artifact(page.id)


def _moves(registry: Registry) -> str:
    counts = [alias.entries.last_number() for alias in (registry.latest, registry.champion)]
    return " ".join(map(str, counts)) if any(counts) else ""


def _pages(client: SyncPrefectClient, pattern: str) -> list[Artifact]:
    keyed = ArtifactFilter.model_validate({"key": {"like_": pattern}})
    return client.read_artifacts(artifact_filter=keyed)
