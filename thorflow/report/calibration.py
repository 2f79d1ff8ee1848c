"""A report's parts on probabilities: the reliability plot, and the thresholds for a precision."""

from collections.abc import Sequence

import scipy

from thorflow.records.calibration import Calibration
from thorflow.records.evaluation import Evaluation
from thorflow.registry.gate.scores import share
from thorflow.report.templates import render
from thorflow.workloads.calibration.precision import lowest_threshold
from thorflow.workloads.report_parts import Part, Plot, Table

_PRECISIONS = (0.8, 0.9, 0.95, 0.99)


def calibration_parts(scores: Evaluation, unit: str) -> list[Part]:
    parts: list[Part] = []
    if scores.reliability:
        parts.append(_reliability(scores, unit))
    if scores.calibration and scores.calibration.levels:
        parts.append(_thresholds(scores.calibration, unit))
    return parts


def describe_decision(classes: Sequence[str], calibration: Calibration | None) -> str:
    if calibration is None or not any(calibration.decision_offsets):
        return "the likeliest class"
    if len(classes) > 2:
        return "the likeliest class, once each is weighted for its rarity or by train.class_weights"
    first, second = calibration.decision_offsets
    least = scipy.special.expit(first - second)
    return f"{classes[1]} if its probability is above {least:.1%}, and otherwise {classes[0]}"


def _reliability(scores: Evaluation, unit: str) -> Plot:
    points = [
        (each.confidence, share(each.accuracy, each.samples), each.samples)
        for each in scores.reliability
    ]
    error = scores.metrics["ece"]
    note = (
        f"Each point gathers the {unit} whose labels had about the same probability, and shows how "
        "often those labels were right, with a 95% interval. True probabilities lie on the "
        f"diagonal. The mean distance from it is the calibration error, {error:.3f}."
    )
    return Plot("Reliability", note, render("reliability.svg", points=points, unit=unit))


def _thresholds(calibration: Calibration, unit: str) -> Table:
    rows = []
    for precision in _PRECISIONS:
        if found := lowest_threshold(calibration.levels, precision):
            rows.append((f"{precision:.0%}", f"{found.threshold:.1%}", f"{found.share:.0%}"))
        else:
            rows.append((f"{precision:.0%}", "not shown by this validation data", "none"))
    head = ("Precision", "Least probability", f"{unit.title()} answered")
    return Table("Thresholds for predict --precision", head, rows)
