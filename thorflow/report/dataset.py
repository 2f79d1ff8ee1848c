"""A prepared dataset's report."""

from thorflow.data.dataset import PreparedDataset
from thorflow.records.preparation import Preparation
from thorflow.report.content import Report
from thorflow.report.copies import describe_copies
from thorflow.report.files import PAGE
from thorflow.report.templates import render
from thorflow.settings import Preprocessing
from thorflow.workloads.report_parts import Table
from thorflow.workloads.workload import Workload

_SHOWN_SKIPPED = 100


def report_dataset(
    workload: Workload,
    store: str,
    data: Preparation,
    source: str,
    inputs: Preprocessing = Preprocessing(),
) -> tuple[str, Report]:
    """The page's URL and its report. It is written anew, as skipped files change no fingerprint."""
    dataset = PreparedDataset(store, data.fingerprint)
    own, pictures = workload.describe_dataset(dataset, inputs)
    tables = _tables(data, workload.measure.unit, own)
    fingerprint = f"Its fingerprint is {data.fingerprint[:12]}."
    copies = describe_copies(workload, dataset) if dataset.has_images("val") else []
    title = f"Dataset from {source}"
    report = Report(title, tables, fingerprint, pictures=pictures, details=copies)
    dataset.folder.write(PAGE, render("page.html", report=report).encode())
    return dataset.folder.url_of(PAGE), report


def _tables(data: Preparation, unit: str, own: list[Table]) -> list[Table]:
    facts = {
        "Classes": len(data.classes),
        f"Training {unit}": data.train_samples,
        f"Validation {unit}": data.val_samples,
        f"Validation {unit} with a copy or their group in training": data.duplicates,
        "Skipped": len(data.skipped),
    }
    if not data.train_samples:  # An evaluation itself says what its model has seen.
        facts = {name: count for name, count in facts.items() if "training" not in name.lower()}
    tables = [
        Table("Contents", ("What", "Number"), [(name, f"{n:,}") for name, n in facts.items()]),
        *own,
    ]
    if data.columns:
        columns = [(c.name, c.kind, "; ".join(c.examples), f"{c.missing:,}") for c in data.columns]
        tables.append(Table("Columns", ("Column", "Read as", "Examples", "Missing"), columns))
    if files := data.files:
        counts = {
            "With samples": files.samples,
            "With annotations": files.annotations,
            "Left out": files.left_out,
            "In all": files.total,
            "Whole folders left out": files.folders_left_out,
        }
        tables.append(
            Table("Files", ("What", "Number"), [(k, f"{n:,}") for k, n in counts.items()])
        )
    if data.warnings:
        tables.insert(0, Table("Warnings", ("To check",), [(each,) for each in data.warnings]))
    if data.decisions:
        decisions = [(each,) for each in data.decisions]
        tables.append(Table("How the source was read", ("Decision",), decisions))
    if data.mended:
        mended = [(entry.path, entry.reason) for entry in data.mended]
        tables.append(Table("Mended", ("Where", "Found"), mended))
    if data.unused:
        unused = [(entry.path, entry.reason) for entry in data.unused]
        tables.append(Table("Not used", ("Where", "Why"), unused))
    if data.skipped:
        rows = [(file.path, file.reason) for file in data.skipped[:_SHOWN_SKIPPED]]
        tables.append(Table(f"The first {len(rows)} that were skipped", ("Where", "Reason"), rows))
    return tables
