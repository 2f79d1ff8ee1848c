"""A model's page: its champion, its scores over the nights, and each move with its reason."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from thorflow.records.metric import Metric
from thorflow.records.model import ModelRecord
from thorflow.registry.versions import Registry
from thorflow.report.content import Report, in_words
from thorflow.report.templates import render
from thorflow.workloads.catalog import measure_of
from thorflow.workloads.report_parts import Link, Plot, Table

_SHOWN = 60
_ROLES = {"champion": "The champion", "former": "Was champion", "never": "Never was champion"}


def describe_nights(registry: Registry, link: Callable[[ModelRecord], Link | None]) -> Report:
    """`link` leads to more about a version."""
    state = registry.champion.state()
    numbers = [n for n in registry.numbers() if n not in state.pruned][-_SHOWN:]
    champion = registry.find_if_readable(state.last.version)
    versions = map(registry.find_if_readable, sorted({*numbers, state.last.version or 0}))
    records = [version.record for version in versions if version]
    entries = registry.champion.entries.numbers()[-_SHOWN:]
    moves = [move for move in map(registry.champion.read, entries) if move]
    holders = {move.version for move in moves} | set(state.summary.holders)
    metric = _metric(records)

    def role(record: ModelRecord) -> str:
        if record.version == state.last.version:
            return "champion"
        return "former" if record.version in holders else "never"

    def shown(record: ModelRecord) -> str:
        score = _score(record, metric)
        return "none" if metric is None or score is None else metric.show(score)

    title = metric.title if metric else "Score"
    summary = "There is no champion yet."
    if number := state.last.version:
        score = f"{title} {shown(champion.record)}" if champion else "which is damaged"
        summary = f"The champion is {registry.name}@{number}, {score}."
    if state.last.held:
        summary += " A rollback holds it, so no run replaces it until the hold is lifted."
    nights = [
        (str(r.version), in_words(r.created), shown(r), _ROLES[role(r)], link(r) or "")
        for r in reversed(records)
    ]
    history = [
        (str(m.version), f"{in_words(m.time)}, by {m.by}: {m.reason}") for m in reversed(moves)
    ]
    points = [(r.version, s, role(r)) for r in records if (s := _score(r, metric)) is not None]
    return Report(
        registry.name,
        [
            Table("The champion's moves", ("To", "When and why"), history),
            Table("The versions", ("Version", "Published", title, "Role", "More"), nights),
        ],
        f"{summary}\nTo change that, run the deployment of the flow rollback or promote.",
        headline_charts=[_plot(metric, points)] if metric and points else [],
    )


def _metric(records: Sequence[ModelRecord]) -> Metric | None:
    """The one that the gate last went by."""
    measure = measure_of(records[-1].workload, reversed(records)) if records else None
    return measure.metric if measure else None


def _score(record: ModelRecord, metric: Metric | None) -> float | None:
    return record.metrics.metrics.get(metric.name) if record.metrics and metric else None


def _plot(metric: Metric, points: Sequence[tuple[int, float, str]]) -> Plot:
    numbers, scores, _ = zip(*points, strict=True)
    margin = max(0.1 * np.ptp(scores), 0.005 * abs(max(scores))) or 0.01
    low = max(0, min(scores) - margin)
    high = min(metric.largest, max(scores) + margin)

    def x(number: int) -> float:
        return round(float(np.interp(number, (numbers[0] - 0.5, numbers[-1] + 0.5), (70, 620))), 1)

    def y(score: float) -> float:
        return round(float(np.interp(score, (low, high), (240, 40))), 1)

    title = f"{metric.title}, each version on its own validation data"
    svg = render(
        "nights.svg",
        title=title,
        up=[(y(tick), metric.show(tick)) for tick in np.linspace(low, high, 5)],
        across=[(x(number), number) for number in numbers[:: math.ceil(len(numbers) / 12)]],
        points=[(x(number), y(score), role) for number, score, role in points],
    )
    return Plot(title, "", svg)
