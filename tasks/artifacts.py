"""Reports, as artifacts in Prefect's UI."""

import logging

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from thorflow.report.content import Report
from thorflow.report.text import as_markdown

log = logging.getLogger(__name__)


def show_report(report: Report, url: str | None = None, description: str = "Report") -> None:
    # The pictures are inside it, because the UI prints an image artifact's whole URL.
    try:
        remove_earlier("markdown", description)
        create_markdown_artifact(as_markdown(report, url), description=description)
    except Exception as error:  # The report is in the store all the same.
        log.warning("Prefect did not take the report: %s", error)


def remove_earlier(kind: str, description: str) -> None:
    """What an earlier attempt of this flow run showed would stay beside its successor."""
    own = {"flow_run_id": {"any_": [flow_run.id]}, "type": {"any_": [kind]}}
    with get_client(sync_client=True) as client:
        for artifact in client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(own)):
            if artifact.description == description:
                client.delete_artifact(artifact.id)
