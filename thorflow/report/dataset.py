"""A prepared dataset's report."""

from thorflow.data.dataset import PreparedDataset
from thorflow.records.preparation import Preparation
from thorflow.report.content import Report
from thorflow.report.copies import describe_copies
from thorflow.report.files import PAGE
from thorflow.report.templates import render
from thorflow.workloads.workload import Workload


def report_dataset(
    workload: Workload, store: str, data: Preparation, source: str
) -> tuple[str, Report] | None:
    """The page's URL and its report. It is written anew, as skipped files change no fingerprint."""
    dataset = PreparedDataset(store, data.fingerprint)
    if (described := workload.describe_dataset(dataset, data)) is None:
        return None
    tables, pictures = described
    fingerprint = f"Its fingerprint is {data.fingerprint[:12]}."
    copies = describe_copies(workload, dataset) if dataset.has_images("val") else []
    title = f"Dataset from {source}"
    report = Report(title, tables, fingerprint, pictures=pictures, details=copies)
    dataset.folder.write(PAGE, render("page.html", report=report).encode())
    return dataset.folder.url_of(PAGE), report
