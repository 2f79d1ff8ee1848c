"""What a report says, whatever its form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from thorflow.records.evaluation import Evaluation
from thorflow.records.metric import Metric
from thorflow.records.model import ModelRecord
from thorflow.registry.curves import Curves
from thorflow.registry.gate.measure import Measure
from thorflow.registry.gate.scores import share
from thorflow.registry.promotion import Verdict
from thorflow.registry.versions import ModelVersion
from thorflow.report.chart import Chart
from thorflow.report.gate import gate_tables
from thorflow.settings.stored import by_key
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.report_parts import Table
from thorflow.workloads.workload import Workload

_CHARTS = {
    "loss": ("Training loss", ",g"),
    "accuracy": ("Accuracy on the training batches", ".0%"),
    "images_per_second": ("Images a second", ",g"),
    "refreshes": ("THOR's refreshes so far", ",g"),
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
    """Each line is a paragraph."""
    charts: Sequence[Chart] = ()
    finals: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    """Single points for TensorBoard, by tag."""
    pictures: Sequence[Shown] = ()


def describe_scores(workload: Workload, model: str, scores: Evaluation, source: str) -> Report:
    results = _results(workload, scores, len(scores.groups), [("Data", source)])
    return Report(model, [results, *workload.describe_evaluation(scores)])


def describe_version(
    version: ModelVersion, history: Curves | None, verdict: Verdict, measure: Measure
) -> Report:
    record, workload = version.record, workload_named(version.record.workload)
    scores, training, unit = record.metrics, record.training, workload.measure.unit
    assert scores is not None and training is not None and record.settings is not None
    metrics = workload.shown_metrics(scores.metrics, len(record.classes))
    settings, charts = by_key(record.settings), []
    if history:
        curves = history.curves(settings["train.batch_size"])
        if not training.refreshes:
            del curves["refreshes"]
        charts = _training_charts(curves, unit) + _validation_charts(history, metrics)
    outcome = "became" if verdict.promoted else "did not become"
    return Report(
        title=str(version),
        tables=[
            _results(workload, scores, len(record.classes), _how_it_was_trained(record, unit)),
            *gate_tables(record, verdict, measure),
            *workload.describe_evaluation(scores),
        ],
        verdict="\n".join([f"It {outcome} champion.", *verdict.sentences]),
        charts=charts,
        finals={f"val/{m.name}": (training.steps, scores.metrics[m.name]) for m in metrics},
    )


def metric_rows(
    workload: Workload, values: Mapping[str, float], samples: int, classes: int
) -> list[tuple[str, str]]:
    """Each title with its value, and a share with its confidence interval."""
    rows: list[tuple[str, str]] = []
    for metric in workload.shown_metrics(values, classes):
        value = values[metric.name]
        text = share(value, samples).show(metric) if metric.is_binomial else metric.show(value)
        if not rows:
            text += f" of {samples:,} validation {workload.measure.unit}"
        rows.append((metric.title, text))
    return rows


def _training_charts(curves: Mapping[str, list[tuple[int, float]]], unit: str) -> list[Chart]:
    charts = []
    for name, points in curves.items():
        title, number_format = _CHARTS.get(name, (f"Training {name}", ",g"))
        if points:
            title = title.replace("Images", unit.title())
            charts.append(Chart(title, f"train/{name}", points, number_format))
    return charts


def _validation_charts(history: Curves, metrics: list[Metric]) -> list[Chart]:
    curves = history.validation_curves()
    return [
        Chart(
            f"{m.title} by epoch", f"epoch/{m.name}", curves[m.name], ".0%" if m.is_share else ",g"
        )
        for m in metrics
        if m.name in curves
    ]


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


def _results(
    workload: Workload, scores: Evaluation, classes: int, facts: list[tuple[str, str]]
) -> Table:
    rows = metric_rows(workload, scores.metrics, scores.samples, classes)
    return Table("Results", ("Measure", "Value"), rows + facts)
