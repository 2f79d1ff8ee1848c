"""Finds the probability above which a model's labels are right as often as a user asks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thorflow.records.calibration import ConfidenceLevel

CONFIDENCE = 0.9
"""With which validation must show a precision. Its bare share of right labels would be too high:
the lowest threshold that reaches it is the luckiest."""
_MOST_LEVELS = 100


@dataclass(frozen=True)
class Threshold:
    precision: float
    """That was asked for."""
    threshold: float
    """A label with a lower probability is unsure."""
    share: float
    """Of the validation samples, those that reached the threshold."""


def confidence_levels(
    confidence: np.ndarray, right: np.ndarray, groups: np.ndarray
) -> tuple[ConfidenceLevel, ...]:
    quantiles = np.quantile(confidence, np.arange(1, _MOST_LEVELS) / _MOST_LEVELS, method="lower")
    distinct, members = np.unique(groups, return_inverse=True)
    surest_of_group = np.zeros(len(distinct))
    np.maximum.at(surest_of_group, members, confidence)
    # Rounded down, so that equal samples do not fall below their own threshold by a last digit.
    thresholds = np.unique(np.floor(np.append(quantiles, 0) * 1e6) / 1e6)
    return tuple(
        ConfidenceLevel(
            threshold=threshold,
            samples=int((confidence >= threshold).sum()),
            correct=int(right[confidence >= threshold].sum()),
            groups=int((surest_of_group >= threshold).sum()),
        )
        for threshold in thresholds.tolist()
    )


def shown_precision(level: ConfidenceLevel) -> float:
    """Clopper and Pearson's lower bound. Each group is one piece of evidence, however large."""
    from scipy.special import betaincinv  # A prediction without a precision need not wait for it.

    right = level.groups * level.correct / level.samples
    return float(betaincinv(right, level.groups - right + 1, 1 - CONFIDENCE)) if right else 0.0


def lowest_threshold(levels: Sequence[ConfidenceLevel], precision: float) -> Threshold | None:
    for level in levels:
        if shown_precision(level) >= precision:
            return Threshold(precision, level.threshold, level.samples / levels[0].samples)
    return None
