"""Calibrates an image classifier, and undoes what balancing did to its odds."""

import numpy as np

from thorflow.records.calibration import Calibration
from thorflow.training.jobs import Fitting
from thorflow.workloads.calibration.fitting import (
    ClassShares,
    Fitter,
    fit_scale_and_shift,
    log_shares,
)
from thorflow.workloads.classes import MACRO_RECALL
from thorflow.workloads.classification.balance import learnt_shares

_DOUBT = 0.5
"""A network takes up more or less of a balancing than in theory, by about this share of it."""
_ROUNDING = 1e-9


def image_fitter(
    fitting: Fitting, classes: tuple[str, ...], train_labels: np.ndarray, val_labels: np.ndarray
) -> Fitter:
    """A preference for some classes moves from the probabilities into the decision rule. Without
    one, only a temperature is fitted, and the label stays that of the largest raw logit."""
    train_counts = np.bincount(train_labels, minlength=len(classes))
    shares = ClassShares.of(train_counts, np.bincount(val_labels, minlength=len(classes)))
    learnt = learnt_shares(fitting.settings, classes, train_labels)
    if fitting.metric == MACRO_RECALL.name:
        weights = [fitting.settings.train.class_weights.get(name, 1.0) for name in classes]
        preference = _centred(np.log(weights) - shares.natural)
    else:
        preference = _centred(learnt - log_shares(train_counts))
    on_validation = _centred(shares.validation - learnt)
    offsets = _centred(shares.natural - learnt)

    def fit(logits: np.ndarray, truth: np.ndarray) -> Calibration:
        scale, shift = fit_scale_and_shift(logits, truth, on_validation, _DOUBT * preference)
        return Calibration(
            scale=scale,
            offsets=(offsets + shift).tolist(),
            decision_offsets=preference.tolist(),
        )

    return fit


def _centred(offsets: np.ndarray) -> np.ndarray:
    """A softmax ignores their mean. Equal ones become exact zeros."""
    return offsets - offsets.mean() if np.ptp(offsets) > _ROUNDING else np.zeros(len(offsets))
