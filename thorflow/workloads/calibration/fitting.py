"""Fits a temperature (Guo et al., 2017) and one shift of the logits, by maximum likelihood.

Two numbers are all that a small validation set can tell. What is known beforehand, such as the
effect of balancing, comes in as fixed offsets.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtrc, entr, log_softmax

from thorflow.records.calibration import Calibration
from thorflow.training.jobs import FOLDS

Fitter = Callable[[np.ndarray, np.ndarray], Calibration]
"""From raw logits and the true classes."""

_MOST_SAMPLES = 200_000
_MOST_LOGITS = 2**22
_LEAST_SAMPLES = 32
_SPREAD_BOUNDS = (1e-3, 1e3)
"""Of the scaled logits. Above 0, so that a calibration never reverses a model's ranking."""
_SIGNIFICANCE = 0.001

log = logging.getLogger(__name__)


class Calibrations(NamedTuple):
    final: Calibration | None
    folds: tuple[Calibration, ...] = ()
    """Each was fitted without that fold's samples."""


class ClassShares(NamedTuple):
    """As logarithms."""

    validation: np.ndarray
    natural: np.ndarray
    """Those for which the probabilities are to hold."""

    @classmethod
    def of(cls, train_counts: np.ndarray, val_counts: np.ndarray) -> "ClassShares":
        """Where the splits differ by more than chance, somebody has evened one of them out, so
        the other counts. Otherwise the training split does, which tells them more exactly."""
        train = log_shares(train_counts)
        val = log_shares(val_counts)
        if not _differ(train_counts, val_counts):
            return cls(train, train)
        # A class that validation lacks is no sign that it is rare.
        present = val_counts > 0
        val = np.where(present, val + np.log(np.exp(train[present]).sum()), train)
        is_evener = entr(np.exp(val)).sum() > entr(np.exp(train)).sum()
        log.info(
            "The classes have other shares in training than in validation. The probabilities are "
            "calibrated for the less even ones, those of %s.",
            "training" if is_evener else "validation",
        )
        return cls(val, train if is_evener else val)


def log_shares(counts: np.ndarray) -> np.ndarray:
    """A class without samples counts as the rarest, so that its share has a logarithm."""
    return np.log(np.maximum(counts, counts[counts > 0].min()) / counts.sum())


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    """Pearson's chi-squared test, on the classes that both have."""
    table = np.stack([first, second])[:, (first > 0) & (second > 0)].astype(float)
    if table.shape[1] < 2:
        return False
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    statistic = ((table - expected) ** 2 / expected).sum()
    return bool(chdtrc(table.shape[1] - 1, statistic) < _SIGNIFICANCE)


def positions_to_fit(scored: np.ndarray, classes: int) -> np.ndarray:
    """All of them, or as many as two numbers need, so that time and memory are bounded."""
    most = max(_LEAST_SAMPLES, min(_MOST_SAMPLES, _MOST_LOGITS // classes))
    return np.sort(np.random.default_rng(0).permutation(scored)[:most])


def cross_fit(
    fit: Fitter, logits: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> Calibrations:
    others = [folds != fold for fold in range(FOLDS)]
    return Calibrations(fit(logits, truth), tuple(fit(logits[at], truth[at]) for at in others))


def fit_scale_and_shift(
    logits: np.ndarray, truth: np.ndarray, offsets: np.ndarray, direction: np.ndarray
) -> tuple[float, np.ndarray]:
    """The `scale` and `shift` for which `softmax(scale * logits + offsets + shift)` fits best.

    The shift is a multiple of `direction`, with a standard normal prior on that multiple.
    """
    count, classes = logits.shape
    centred = logits - logits.mean(axis=1, keepdims=True, dtype=np.float64)
    if not centred.any():
        return 1.0, np.zeros(classes)
    spread = float(centred.std())
    centred /= spread
    targets = _targets(centred, truth)

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        scale, multiple = point
        log_probabilities = log_softmax(scale * centred + offsets + multiple * direction, axis=1)
        errors = np.exp(log_probabilities) - targets
        loss = multiple**2 / 2 - np.vdot(targets, log_probabilities)
        gradient = np.array([np.vdot(errors, centred), errors.sum(0) @ direction + multiple])
        return loss / count, gradient / count

    bounds = [_SPREAD_BOUNDS, (None, None)]
    best = minimize(loss_and_gradient, [1.0, 0.0], jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(best[0] / spread), best[1] * direction


def _targets(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Right answers alone would make the scale infinite. So half a mistake is spread over the
    samples, as by Jeffreys' prior, and goes to each one's likeliest wrong class."""
    rows = np.arange(len(truth))
    is_true = np.arange(logits.shape[1]) == truth[:, None]
    doubt = 0.5 / (len(truth) + 1)
    targets = (1 - doubt) * is_true
    targets[rows, np.where(is_true, -np.inf, logits).argmax(axis=1)] = doubt
    return targets
