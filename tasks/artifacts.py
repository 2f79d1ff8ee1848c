"""A report, as artifacts in Prefect's UI."""

import logging

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from thorflow.report.content import Report
from thorflow.report.text import as_markdown

log = logging.getLogger(__name__)


def show_report(report: Report, url: str | None = None) -> None:
    try:
        for chart in reversed(report.charts):  # The UI lists the newest first.
            create_image_artifact(chart.data_url(), description=chart.title)
        create_markdown_artifact(as_markdown(report, url), description="Report")
    except Exception as error:  # The model and its report are in the store all the same.
        log.warning("Prefect did not take the report: %s", error)
