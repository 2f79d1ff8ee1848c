"""A report's part on the gate: the scores that decided, and what differs from the champion."""

from collections.abc import Iterator

from thorflow.records.metric import Metric
from thorflow.records.model import ModelRecord
from thorflow.registry.differences import origin_changes, setting_changes
from thorflow.registry.gate.changes import DataChanges
from thorflow.registry.gate.measure import Measure
from thorflow.registry.gate.trials import Trial
from thorflow.registry.gate.verdict import Verdict
from thorflow.workloads.report_parts import SHOWN_CLASSES, Table

_SHOWN_DATA_CLASSES = 30


def gate_tables(record: ModelRecord, verdict: Verdict, measure: Measure) -> Iterator[Table]:
    findings = verdict.findings
    unit = measure.unit
    rival = f"Version {verdict.champion.number}" if verdict.champion else "Champion"
    compared = [trial for trial in findings.trials if trial.champion]
    if len(findings.objections) > 1:
        rows = [(each.problem, each.remedy) for each in findings.objections]
        yield Table("All objections", ("Problem", "Remedy"), rows)
    if findings.trials:
        yield _scores(compared or findings.trials, measure.metric, rival, unit)
    for trial in compared:
        if trial.per_class:
            yield _by_class(trial, rival)
    if findings.data_changes:
        yield _data_changes(findings.data_changes, rival, unit)
    if verdict.champion:
        yield _other_changes(verdict.champion.record, record, rival)


def _scores(trials: list[Trial], metric: Metric, rival: str, unit: str) -> Table:
    rows = [
        (
            f"{trial.samples:,} {unit} of {trial.data}"
            + (f", leaving out {trial.left_out:,}" if trial.left_out else ""),
            trial.candidate.show(metric),
            trial.champion.show(metric) if trial.champion else "",
            trial.gain.show_difference(metric) if trial.gain else "",
            metric.show_difference(trial.luck) if trial.gain else "",
        )
        for trial in trials
    ]
    title = f"{metric.title} at the gate, with 95% confidence intervals"
    head = ("On", "This version", rival, "Gain", "Allowed for luck")
    shown = len(head) if trials[0].gain else 2
    return Table(title, head[:shown], [row[:shown] for row in rows])


def _by_class(trial: Trial, rival: str) -> Table:
    losers = sorted((trial.per_class or {}).items(), key=lambda item: -item[1].loss)
    rows = [
        (name, f"{pair.candidate:.1%}", f"{pair.champion:.1%}", f"{0 - 100 * pair.loss:+.1f}")
        for name, pair in losers[:SHOWN_CLASSES]
    ]
    title = f"By class on {trial.data}, the largest losses first"
    return Table(title, ("Class", "This version", rival, "Points"), rows)


def _data_changes(changed: DataChanges, rival: str, unit: str) -> Table:
    rows = [
        (name, f"{counts.now:,}", f"{counts.before:,}", f"{counts.now - counts.before:+,}")
        for name, counts in changed.largest_first()[:_SHOWN_DATA_CLASSES]
    ]
    title = (
        f"The data: {changed.added:,} {unit} added, {changed.removed:,} removed and "
        f"{changed.relabelled:,} relabelled"
    )
    return Table(title, ("Class", "This version", rival, "Change"), rows)


def _other_changes(theirs: ModelRecord, ours: ModelRecord, rival: str) -> Table:
    changed = [*setting_changes(theirs, ours), *origin_changes(theirs, ours)]
    rows = [(change.key, str(change.now), str(change.before)) for change in changed]
    head = ("What", "This version", rival)
    return Table("What else differs", head, rows or [("Nothing", "", "")])
