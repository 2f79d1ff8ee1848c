"""A report, as artifacts in Prefect's UI."""

import logging

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from thorflow.report.content import Report
from thorflow.report.text import as_markdown

log = logging.getLogger(__name__)


def show_report(report: Report, url: str | None = None, description: str = "Report") -> None:
    try:
        for picture in (*report.charts, *report.pictures):
            create_image_artifact(picture.data_url(), description=picture.title)
        create_markdown_artifact(as_markdown(report, url), description=description)
    except Exception as error:  # The report is in the store all the same.
        log.warning("Prefect did not take the report: %s", error)
