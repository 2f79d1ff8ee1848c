"""The tables in the report of any dataset of images."""

from thorflow.records.preparation import Preparation
from thorflow.workloads.report_parts import Table

_SHOWN_SKIPPED = 100


def dataset_tables(data: Preparation, own: Table) -> list[Table]:
    facts = {
        "Classes": len(data.classes),
        "Training images": data.train_samples,
        "Validation images": data.val_samples,
        "Validation images with a copy or their group in training": data.duplicates,
        "Skipped files": len(data.skipped),
    }
    if not data.train_samples:  # An evaluation itself says what its model has seen.
        facts = {name: count for name, count in facts.items() if "training" not in name.lower()}
    tables = [
        Table("Contents", ("What", "Number"), [(name, f"{n:,}") for name, n in facts.items()]),
        own,
    ]
    if data.warnings:
        tables.insert(0, Table("Warnings", ("To check",), [(each,) for each in data.warnings]))
    if data.decisions:
        decisions = [(each,) for each in data.decisions]
        tables.append(Table("How the source was read", ("Decision",), decisions))
    if data.unused:
        unused = [(entry.path, entry.reason) for entry in data.unused]
        tables.append(Table("Not used", ("Where", "Why"), unused))
    if data.skipped:
        rows = [(file.path, file.reason) for file in data.skipped[:_SHOWN_SKIPPED]]
        tables.append(Table(f"The first {len(rows)} skipped files", ("File", "Reason"), rows))
    return tables
