"""What a report says, whatever its form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from thorflow.distributed.jobs import Evaluation
from thorflow.registry.gate import Comparison, Pair
from thorflow.registry.promotion import Verdict
from thorflow.registry.versions import ModelVersion
from thorflow.report.chart import Chart
from thorflow.settings import Settings
from thorflow.training.history import History

SHOWN_CLASSES = 10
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
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Report:
    title: str
    tables: Sequence[Table]
    verdict: str = ""
    charts: Sequence[Chart] = ()
    finals: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    """Single points for TensorBoard, by tag."""
    pictures: Sequence[Shown] = ()


def describe_scores(model: str, scores: Evaluation) -> Report:
    return Report(model, [_results(scores, []), _worst_classes(scores)])


def describe_version(version: ModelVersion, history: History | None, verdict: Verdict) -> Report:
    settings, scores = Settings.model_validate(version.meta["settings"]), version.scores
    training, batch = version.meta["training"], settings.train.batch_size
    steps, seconds = training["steps"], training["train_seconds"]
    unit = _unit(scores)
    facts = [
        ("Network", f"{settings.model.name}, from {version.meta['parent'] or 'new weights'}"),
        ("Optimizer", ", ".join(settings.optimizer.names).upper()),
        ("Exchange", settings.exchange.name),
        ("Training", f"{steps:,} steps of {batch:,} {unit} in {seconds:,.0f} s"),
        ("Throughput", f"{steps * batch / seconds:,.1f} {unit}/s, compilation included"),
        ("Ranks", f"{training['ranks']} on {training['device']}"),
        ("THOR's refreshes", f"{training['refreshes']:,}"),
        ("Steps skipped as not finite", f"{training['skipped_steps']:,}"),
        ("Run", version.meta["run_id"]),
    ]
    tables = [_results(scores, facts), _worst_classes(scores)]
    if verdict.comparison:
        tables.append(_against_champion(verdict.champion, verdict.comparison, scores))
    curves = history.curves(batch) if history else {}
    scored = history.validation_curves() if history else {}
    measures = ("top1", "top5", "loss") if scores.auc is None else ("top1", "auc", "loss")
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
            if curves.get(name) and (name != "refreshes" or training["refreshes"])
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


def _results(scores: Evaluation, facts: list[tuple[str, str]]) -> Table:
    rows = [
        ("Top-1", f"{scores.top1:.2%} of {scores.val_samples:,} validation {_unit(scores)}"),
        ("Top-5", f"{scores.top5:.2%}") if scores.auc is None else ("AUC", f"{scores.auc:.4f}"),
        ("Validation loss", f"{scores.loss:.4f}"),
    ]
    return Table("Results", ("Measure", "Value"), rows + facts)


def _worst_classes(scores: Evaluation) -> Table:
    ranked = sorted(
        (s.correct / s.samples, name, s.samples) for name, s in scores.per_class.items()
    )
    rows = [(name, f"{top1:.1%}", f"{samples:,}") for top1, name, samples in ranked[:SHOWN_CLASSES]]
    return Table("Worst classes", ("Class", "Top-1", _unit(scores).title()), rows)


def _against_champion(champion: int | None, comparison: Comparison, scores: Evaluation) -> Table:
    def row(name: str, pair: Pair) -> tuple[str, ...]:
        change = 100 * (pair.candidate - pair.champion)
        return name, f"{pair.candidate:.2%}", f"{pair.champion:.2%}", f"{change:+.2f}"

    losers = sorted(comparison.per_class.items(), key=lambda item: -item[1].loss)[:SHOWN_CLASSES]
    return Table(
        "Against the champion, the largest losses first",
        ("Class", "This version", f"Version {champion}", "Points"),
        [
            row("All that they share" if scores.auc is None else "AUC", comparison.overall),
            *(row(*item) for item in losers),
        ],
    )
