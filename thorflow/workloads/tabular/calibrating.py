"""Calibrates a table's model by Platt's scaling, and places the threshold between its classes."""

import numpy as np
import scipy

from thorflow.records.calibration import Calibration
from thorflow.workloads.calibration.fitting import (
    ClassShares,
    Fitter,
    fit_scale_and_shift,
    log_shares,
)
from thorflow.workloads.classes import MACRO_F1, MACRO_RECALL, TOP1

_FREE_SHIFT = np.array([0.0, 30.0])
"""So wide a prior that the data alone decides."""


def row_fitter(metric: str, train_counts: np.ndarray, val_counts: np.ndarray) -> Fitter:
    """`metric` is the gate's, which the threshold serves."""
    shares = ClassShares.of(train_counts, val_counts)
    natural_odds = float(np.diff(shares.natural)[0])
    to_natural = natural_odds - float(np.diff(shares.validation)[0])

    def fit(logits: np.ndarray, truth: np.ndarray) -> Calibration:
        if len(np.unique(truth)) < 2:  # These rows can't tell where the other class begins.
            threshold = natural_odds if metric == MACRO_RECALL.name else 0.0
            return Calibration(scale=1, offsets=(0, 0), decision_offsets=(threshold, 0))
        mean = logits.mean(axis=0, dtype=np.float64)
        scale, shift = fit_scale_and_shift(logits - mean, truth, np.zeros(2), _FREE_SHIFT)
        offset = float(shift[1] - scale * mean[1] + to_natural)
        log_odds = scale * logits[:, 1].astype(np.float64) + offset
        threshold = _threshold(metric, log_odds, natural_odds)
        return Calibration(scale=scale, offsets=(0, offset), decision_offsets=(threshold, 0))

    return fit


def many_class_fitter(metric: str, train_counts: np.ndarray, val_counts: np.ndarray) -> Fitter:
    """A temperature alone."""
    shares = ClassShares.of(train_counts, val_counts)
    learnt = log_shares(train_counts)
    preference = -shares.natural * (metric == MACRO_RECALL.name)

    def fit(logits: np.ndarray, truth: np.ndarray) -> Calibration:
        scale, _ = fit_scale_and_shift(logits, truth, shares.validation - learnt, 0 * learnt)
        offsets = shares.natural - learnt
        return Calibration(
            scale=scale, offsets=offsets.tolist(), decision_offsets=preference.tolist()
        )

    return fit


def _threshold(metric: str, log_odds: np.ndarray, natural_odds: float) -> float:
    """It goes by the probabilities, and not by which rows happened to be right."""
    if metric == TOP1.name:
        return 0.0
    if metric == MACRO_RECALL.name:
        return natural_odds
    # A rare class may never be the likelier one. F1 wants it named as often as it occurs, and for
    # a label to be of any use it is named at least half as often.
    least_share = 1.0 if metric == MACRO_F1.name else 0.5
    highest = _naming(log_odds, least_share)
    lowest = -_naming(-log_odds, least_share)
    return min(max(0.0, lowest), highest)


def _naming(log_odds: np.ndarray, share: float) -> float:
    """The highest threshold that names the second class for this share of its expected rows."""
    count = max(1, round(share * scipy.special.expit(log_odds).sum()))
    last = np.sort(log_odds)[-count]
    below = log_odds[log_odds < last]
    # Halfway between two rows, so that rounding decides no label.
    return float((last + below.max()) / 2) if len(below) else np.inf
