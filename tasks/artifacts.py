"""Reports, as artifacts in Prefect's UI."""

import logging

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.exceptions import PrefectHTTPStatusError
from prefect.runtime import flow_run, task_run

from thorflow.report.content import Report
from thorflow.report.text import as_markdown
from thorflow.workloads.report_parts import Link

PAGES = "/thorflow/pages"
"""Below the API of Thorflow's own server, which shows the page that an artifact names."""

log = logging.getLogger(__name__)


def show_report(report: Report, url: str | None = None, description: str = "Report") -> None:
    # The pictures are inside it, because the UI prints an image artifact's whole URL.
    try:
        remove_earlier("markdown", description)
        with get_client(sync_client=True) as client:
            link = page_link(str(flow_run.id), description, "Open it as a page")
            artifact = ArtifactCreate(
                type="markdown",
                description=description,
                data=as_markdown(report, link if url and shows_pages(client) else url),
                metadata_={"page": url} if url else None,
                flow_run_id=flow_run.id,
                task_run_id=task_run.id,
            )
            client.create_artifact(artifact)
    except Exception as error:  # The report is in the store all the same.
        log.warning("Prefect did not take the report: %s", error)


def page_link(flow_run_id: str, description: str, text: str) -> Link:
    return Link.to(f"/api{PAGES}/{flow_run_id}/{description}", text)


def shows_pages(client: SyncPrefectClient) -> bool:
    try:
        return client.request("GET", PAGES).is_success  # type: ignore[arg-type]
    except PrefectHTTPStatusError:
        return False


def remove_earlier(kind: str, description: str) -> None:
    """What an earlier attempt of this flow run showed would stay beside its successor."""
    own = {"flow_run_id": {"any_": [flow_run.id]}, "type": {"any_": [kind]}}
    with get_client(sync_client=True) as client:
        for artifact in client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(own)):
            if artifact.description == description:
                client.delete_artifact(artifact.id)
