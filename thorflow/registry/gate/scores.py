"""A score with its 95% confidence interval."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from thorflow.records.metric import Metric
from thorflow.records.record import Record

Z = 1.959964
ROUNDING = 1e-9
_HALVINGS = 50


class Score(Record):
    value: float
    low: float
    high: float

    def show(self, metric: Metric) -> str:
        edge = ".1%" if metric.is_share else metric.number_format
        return f"{metric.show(self.value)} ({self.low:{edge}} to {self.high:{edge}})"

    def show_difference(self, metric: Metric) -> str:
        scale, form = (100, "+.2f") if metric.is_share else (1, f"+{metric.number_format}")
        value, low, high = (format(scale * each + 0.0, form) for _, each in self)
        unit = " points" if metric.is_share else ""
        return f"{value}{unit} ({low} to {high})"

    def plus(self, amount: float) -> "Score":
        return Score(value=self.value + amount, low=self.low + amount, high=self.high + amount)


def mean(values: np.ndarray) -> Score:
    """With the normal interval, for a metric that is a mean over the samples."""
    value = float(values.mean())
    spread = Z * float(values.std()) / math.sqrt(len(values))
    return Score(value=value, low=value - spread, high=value + spread)


def share(value: float, samples: float) -> Score:
    """With Wilson's interval."""
    return _with_interval(value, lambda p: p * (1 - p) / samples)


def mean_of(scores: Sequence[Score], variance_ratio: float = 1.0) -> Score:
    """Its interval comes from theirs (Zou, Huang and Zhang, 2009), so a rare class widens it.

    `variance_ratio` is how much more their sum varies than it would if they were independent.
    """
    value = math.fsum(score.value for score in scores) / len(scores)
    scale = math.sqrt(variance_ratio) / len(scores)
    below = scale * math.hypot(*(score.value - score.low for score in scores))
    above = scale * math.hypot(*(score.high - score.value for score in scores))
    return Score(value=value, low=max(0, value - below), high=min(1, value + above))


def auc(positive: np.ndarray, logits: np.ndarray) -> Score:
    """With Newcombe's interval (2006), which stays wide where one class has few samples."""
    ones = logits[positive]
    zeros = np.sort(logits[~positive])
    below = np.searchsorted(zeros, ones, "left")
    up_to = np.searchsorted(zeros, ones, "right")
    pairs = len(ones) * len(zeros)

    def variance(p: float) -> float:
        spread = (1 - p) / (2 - p) + p / (1 + p)
        return p * (1 - p) * (1 + (len(logits) / 2 - 1) * spread) / pairs

    return _with_interval(float((below + up_to).sum() / (2 * pairs)), variance)


def widen(score: Score, design_effect: float, metric: Metric) -> Score:
    """The interval of a sample that is smaller by that factor."""
    value = score.value
    if metric.largest != 1:
        stretch = math.sqrt(design_effect)
        low = value - stretch * (value - score.low)
        return Score(value=value, low=low, high=value + stretch * (score.high - value))

    def widened(edge: float) -> Score:
        """Wilson's, from the count of samples that would put an edge there. So it keeps to the
        range, and widens even around a perfect score."""
        if not 0 < edge < 1 or edge == value:
            return score
        return share(value, Z**2 * edge * (1 - edge) / (value - edge) ** 2 / design_effect)

    return Score(value=value, low=widened(score.low).low, high=widened(score.high).high)


def _with_interval(value: float, variance: Callable[[float], float]) -> Score:
    """The interval holds each true value from which the observed one is within Z deviations."""

    def edge(outside: float) -> float:
        inside = value
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            if abs(middle - value) <= Z * math.sqrt(variance(middle)):
                inside = middle
            else:
                outside = middle
        return inside

    return Score(value=value, low=edge(0), high=edge(1))
