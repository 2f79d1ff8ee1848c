"""What a report says, whatever its form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from thorflow.records.evaluation import Evaluation
from thorflow.records.model import ModelRecord
from thorflow.registry.gate.scores import share
from thorflow.registry.promotion import Verdict
from thorflow.registry.versions import ModelVersion
from thorflow.report.chart import Chart
from thorflow.report.gate import gate_tables
from thorflow.report.table import SHOWN_CLASSES, Table
from thorflow.settings.stored import by_key
from thorflow.training.history import History

_CHARTS = {
    "loss": ("Training loss", ",g"),
    "accuracy": ("Accuracy on the training batches", ".0%"),
    "images_per_second": ("Images a second", ",g"),
    "refreshes": ("THOR's refreshes so far", ",g"),
}
_VALIDATION_CHARTS = {
    "top1": ("Validation top-1", ".0%"),
    "top5": ("Validation top-5", ".0%"),
    "auc": ("Validation AUC", ".3f"),
}


class Shown(Protocol):
    @property
    def title(self) -> str: ...

    def data_url(self) -> str: ...


@dataclass(frozen=True)
class Report:
    title: str
    tables: Sequence[Table]
    verdict: str = ""
    charts: Sequence[Chart] = ()
    finals: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    """Single points for TensorBoard, by tag."""
    pictures: Sequence[Shown] = ()


def describe_scores(model: str, scores: Evaluation, source: str | None = None) -> Report:
    facts = [("Data", source)] if source else []
    return Report(model, [_results(scores, facts, len(scores.per_class)), _worst_classes(scores)])


def describe_version(version: ModelVersion, history: History | None, verdict: Verdict) -> Report:
    record, scores, training = version.record, version.record.metrics, version.record.training
    assert scores is not None and training is not None and record.settings is not None
    steps, batch, unit = training.steps, by_key(record.settings)["train.batch_size"], _unit(scores)
    tables = [
        _results(scores, _how_it_was_trained(record, unit), len(record.classes)),
        *gate_tables(record, verdict, unit),
        _worst_classes(scores),
    ]
    curves = history.curves(batch) if history else {}
    scored = history.validation_curves() if history else {}
    measures = ["top1", "loss"]
    if scores.auc is not None or len(record.classes) > 5:
        measures.append("top5" if scores.auc is None else "auc")
    outcome = "became" if verdict.promoted else "did not become"
    return Report(
        title=str(version),
        tables=tables,
        verdict=f"It {outcome} champion. {verdict.reason}",
        charts=[
            Chart(
                title.replace("Images", unit.title()), f"train/{name}", curves[name], number_format
            )
            for name, (title, number_format) in _CHARTS.items()
            if curves.get(name) and (name != "refreshes" or training.refreshes)
        ]
        + [
            Chart(title, f"epoch/{name}", scored[name], number_format)
            for name, (title, number_format) in _VALIDATION_CHARTS.items()
            if scored.get(name) and name in measures
        ],
        finals={f"val/{name}": (steps, getattr(scores, name)) for name in measures},
    )


def _unit(scores: Evaluation) -> str:
    return "images" if scores.auc is None else "rows"


def _how_it_was_trained(record: ModelRecord, unit: str) -> list[tuple[str, str]]:
    training, data, settings = record.training, record.dataset, by_key(record.settings or {})
    assert training is not None and data is not None
    batch, seconds = settings["train.batch_size"], training.train_seconds
    optimizers = dict.fromkeys([*settings["optimizer.routes"].values(), settings["optimizer.name"]])
    return [
        ("Recipe", record.recipe or "not recorded"),
        ("Source", settings["data.source"]),
        ("Data", f"{data.train_samples:,} training {unit} in {len(record.classes):,} classes"),
        ("Network", f"{record.model.name}, from {record.parent or 'new weights'}"),
        ("Optimizer", ", ".join(optimizers).upper()),
        ("Peak rate", f"{settings['optimizer.rate.peak']:g}"),
        ("Epochs", f"{settings['train.epochs']:g}"),
        ("Seed", str(settings["seed"])),
        ("Exchange", settings["exchange.name"]),
        ("Training", f"{training.steps:,} steps of {batch:,} {unit} in {seconds:,.0f} s"),
        ("Throughput", f"{training.steps * batch / seconds:,.1f} {unit}/s, compilation included"),
        ("Ranks", f"{training.ranks} on {training.device}"),
        ("THOR's refreshes", f"{training.refreshes:,}"),
        ("Steps skipped as not finite", f"{training.skipped_steps:,}"),
        ("Run", record.run_id),
    ]


def _results(scores: Evaluation, facts: list[tuple[str, str]], classes: int) -> Table:
    top1 = share(scores.top1, scores.val_samples)
    rows = [("Top-1", f"{top1} of {scores.val_samples:,} validation {_unit(scores)}")]
    if scores.auc is not None:
        rows.append(("AUC", f"{scores.auc:.4f}"))
    elif classes > 5 or scores.top5 < 1:
        rows.append(("Top-5", str(share(scores.top5, scores.val_samples))))
    rows.append(("Validation loss", f"{scores.loss:.4f}"))
    return Table("Results", ("Measure", "Value"), rows + facts)


def _worst_classes(scores: Evaluation) -> Table:
    ranked = sorted(
        (s.correct / s.samples, name, s.samples) for name, s in scores.per_class.items()
    )
    rows = [(name, f"{top1:.1%}", f"{samples:,}") for top1, name, samples in ranked[:SHOWN_CLASSES]]
    return Table("Worst classes", ("Class", "Top-1", _unit(scores).title()), rows)
