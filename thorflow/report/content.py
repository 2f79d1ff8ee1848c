"""What a report says, whatever its form."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from thorflow.data.dataset import PreparedDataset
from thorflow.errors import CorruptError, RankError
from thorflow.records.evaluation import Evaluation, Unscored
from thorflow.records.metric import Metric
from thorflow.records.model import ModelRecord
from thorflow.records.results import Scores
from thorflow.records.transfer import HeadCheck
from thorflow.registry.curves import Curves
from thorflow.registry.gate.measure import Measure
from thorflow.registry.gate.scores import Score, share
from thorflow.registry.gate.verdict import Verdict
from thorflow.registry.versions import ModelVersion
from thorflow.report.calibration import calibration_parts, describe_decision
from thorflow.report.chart import Chart
from thorflow.report.gate import gate_tables
from thorflow.report.transfer import describe_check, search_table
from thorflow.settings.stored import values_by_key
from thorflow.training.jobs import DatasetRef
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.report_parts import Part, Table
from thorflow.workloads.workload import Workload

_CHARTS = {
    "loss": ("Training loss", ",g"),
    "accuracy": ("Accuracy on the training batches", ".0%"),
    "images_per_second": ("Images a second", ",g"),
    "refreshes": ("THOR's refreshes so far", ",g"),
}

log = logging.getLogger(__name__)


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
    details: Sequence[Part] = ()
    """They follow the tables."""
    headline_charts: Sequence[Shown] = ()
    """In Markdown, they come before the tables."""


def describe_scores(
    workload: Workload,
    model: str,
    scores: Evaluation,
    source: str,
    dataset: DatasetRef | None = None,
) -> Report:
    results = _results(workload, scores, len(scores.groups), [("Data", source)])
    return Report(model, [results], details=_details(workload, scores, dataset))


def describe_version(
    version: ModelVersion, history: Curves | None, verdict: Verdict, measure: Measure
) -> Report:
    record = version.record
    workload = workload_named(version.record.workload)
    scores = record.metrics
    training = record.training
    unit = workload.measure.unit
    assert scores and training and record.dataset and record.settings is not None
    metrics = workload.shown_metrics(scores.metrics, len(record.classes))
    settings = values_by_key(record.settings)
    charts = []
    if history:
        curves = history.curves(settings["train.batch_size"])
        if not training.refreshes:
            del curves["refreshes"]
        charts = _training_charts(curves, unit) + _validation_charts(history, metrics)
    scored_step = training.kept.step if training.kept else training.steps
    dataset = DatasetRef(store=version.bundle.folder.store, fingerprint=record.dataset.fingerprint)
    outcome = "became" if verdict.promoted else "did not become"
    return Report(
        title=str(version),
        tables=[
            _results(workload, scores, len(record.classes), _how_it_was_trained(record, workload)),
            *([search_table(record.search)] if record.search else []),
            *gate_tables(record, verdict, measure),
        ],
        details=_details(workload, scores, dataset, version),
        verdict="\n".join(
            [f"It {outcome} champion on {in_words(record.created)}.", verdict.reason]
        ),
        charts=charts,
        finals={f"val/{m.name}": (scored_step, scores.metrics[m.name]) for m in metrics},
    )


def in_words(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp):%Y-%m-%d %H:%M} UTC"


def metric_rows(
    workload: Workload, scores: Mapping[str, Any], classes: int
) -> list[tuple[str, str]]:
    """Each title with its value, and a share with its interval. It reads the keys of `Scores`."""
    values = scores["metrics"]
    samples = scores["val_samples"]
    unit = workload.measure.unit
    rows: list[tuple[str, str]] = []
    for metric in workload.shown_metrics(values, classes):
        value = values[metric.name]
        text = metric.show(value)
        if interval := scores["intervals"].get(metric.name):
            text = Score(value=value, low=interval[0], high=interval[1]).show(metric)
        elif metric.is_binomial:
            text = share(value, samples).show(metric)
        if not rows:
            text += f" of {samples:,} validation {unit}"
        rows.append((metric.title, text))
    if not samples:
        rows.append(("Score", f"none, as no validation {unit} are new to the model"))
    if scores["left_out"] is not None:
        left_out = Unscored.model_validate(scores["left_out"])
        rows.append(("Left out", describe_unscored(left_out, unit)))
    return rows


def describe_unscored(left_out: Unscored, unit: str) -> str:
    reasons = []
    if left_out.seen:
        reasons.append(
            f"{left_out.seen:,} seen in training, themselves or by a copy or their group"
        )
    if left_out.repeated:
        reasons.append(f"{left_out.repeated:,} repeated")
    text = f"{left_out.total:,} {unit}: {'; '.join(reasons)}" if reasons else "none"
    if left_out.seen is None:
        text += ". What the model was trained on is not known, so the score may be too high"
    return text


def epoch_rows(workload: Workload, training: Mapping[str, Any]) -> list[tuple[str, str]]:
    """What `train.patience`, `keep_best` and `fit_head` did, from a training's result."""
    rows = []
    if stopped := training["stopped_at_epoch"]:
        rows.append(("Stopped early", f"after epoch {stopped:,}, as train.patience ran out"))
    if kept := training["kept"]:
        title = workload.measure_by(kept["metric"]).metric.title
        rows.append(("Kept epoch", f"{kept['epoch']:g}, which had the best {title}"))
    if check := training["head_check"]:
        rows.append(("Kept", describe_check(HeadCheck(**check))))
    return rows


def _details(
    workload: Workload,
    scores: Evaluation,
    dataset: DatasetRef | None,
    version: ModelVersion | None = None,
) -> list[Part]:
    if not scores.samples:
        return []
    parts = [
        *workload.describe_evaluation(scores),
        *calibration_parts(scores, workload.measure.unit),
    ]
    if dataset is None:
        return parts
    try:
        gallery = workload.explain_mistakes(
            scores, PreparedDataset(dataset.store, dataset.fingerprint), version
        )
    except (CorruptError, RankError) as error:
        log.warning("The report has no pictures of mistakes. %s", error)
        return parts
    return [*parts, gallery] if gallery else parts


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


def _how_it_was_trained(record: ModelRecord, workload: Workload) -> list[tuple[str, str]]:
    unit = workload.measure.unit
    training = record.training
    data = record.dataset
    settings = values_by_key(record.settings or {})
    assert training is not None and data is not None
    batch = settings["train.batch_size"]
    seconds = training.train_seconds
    optimizers = dict.fromkeys([*settings["optimizer.routes"].values(), settings["optimizer.name"]])
    labels = workload.describe_labels(record.classes)
    decision = workload.decision_rule or describe_decision(record.classes, record.calibration)
    return [
        *([("Label", decision)] if record.calibration else []),
        ("Recipe", record.recipe or "not recorded"),
        ("Source", settings["data.source"]),
        ("Data", f"{data.train_samples:,} training {unit} with {labels}"),
        ("Network", f"{record.model.name}, from {record.parent or 'new weights'}"),
        ("Optimizer", ", ".join(optimizers).upper()),
        ("Peak rate", f"{settings['optimizer.rate.peak']:g}"),
        ("Epochs", f"{settings['train.epochs']:g}"),
        *epoch_rows(workload, training.model_dump()),
        ("Seed", str(settings["seed"])),
        ("Exchange", settings["exchange.name"]),
        ("Training", f"{training.steps:,} steps of {batch:,} {unit} in {seconds:,.0f} s"),
        ("Throughput", f"{training.steps * batch / seconds:,.1f} {unit}/s, compilation included"),
        ("Ranks", f"{training.ranks} on {training.device}"),
        ("THOR's refreshes", f"{training.refreshes:,}"),
        ("Steps skipped as not finite", f"{training.skipped_steps:,}"),
        ("Code", ", then ".join(map(str, (*training.earlier_code, record.code)))),
        ("Run", record.run_id),
    ]


def _results(
    workload: Workload, scores: Evaluation, classes: int, facts: list[tuple[str, str]]
) -> Table:
    rows = metric_rows(workload, Scores.of(workload.name, scores).model_dump(), classes)
    return Table("Results", ("Measure", "Value"), rows + facts)
