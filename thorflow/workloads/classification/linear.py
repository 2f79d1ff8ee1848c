"""A linear head on frozen features, with its penalty chosen by cross-validation by groups."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from thorflow.cluster.heartbeat import heart
from thorflow.data.hashing import mixed
from thorflow.workloads.classification.labels import Labels

FOLDS = 5
_PENALTIES = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0)
_MOST_FOR_THE_PENALTY = 2000
_ITERATIONS = 60
_BIAS_INPUT = 10
"""A constant input as large as this gives a bias that the penalty hardly holds back."""


class Head(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


class Probe:
    """For the first samples of the labels, as many as there are features."""

    def __init__(self, features: np.ndarray, labels: Labels, groups: np.ndarray) -> None:
        self._labels = labels
        self._mean = features.mean(0)
        spread = features.std(0)
        self._spread = spread + 0.1 * spread.mean() + np.float32(1e-12)
        constant = np.full((len(features), 1), _BIAS_INPUT, np.float32)
        self._inputs = np.hstack([(features - self._mean) / self._spread, constant])
        # Dealt in turn, so that a few groups still fill several folds.
        self._folds = np.unique(mixed(groups[: len(features)]), return_inverse=True)[1] % FOLDS
        self._fitted = [np.zeros((self._inputs.shape[1], labels.outputs), np.float32)] * FOLDS
        self.logits = self._choose_penalty()
        """Each sample's, from a head that was fitted without its group."""
        if len(features) > _MOST_FOR_THE_PENALTY:
            self.logits = self._cross_validate(len(features), self._penalty)

    def head(self, places: np.ndarray) -> Head:
        """Fitted to those samples."""
        fitted = self._fit(places, self._penalty, np.zeros_like(self._fitted[0]))
        weight = np.ascontiguousarray(fitted[:-1].T / self._spread)
        return Head(weight, _BIAS_INPUT * fitted[-1] - weight @ self._mean)

    def _choose_penalty(self) -> np.ndarray:
        """It falls for as long as the loss does."""
        count = min(len(self._inputs), _MOST_FOR_THE_PENALTY)
        least = np.inf
        best = np.zeros(0)
        for penalty in _PENALTIES:
            logits = self._cross_validate(count, penalty)
            if (loss := self._labels.fair_losses(logits, np.arange(count)).mean()) >= least:
                break
            least = loss
            best = logits
            self._penalty = penalty
        return best

    def _cross_validate(self, count: int, penalty: float) -> np.ndarray:
        logits = np.zeros((count, self._labels.outputs), np.float32)
        for fold in range(FOLDS):
            held = self._folds[:count] == fold
            self._fitted[fold] = self._fit(np.flatnonzero(~held), penalty, self._fitted[fold])
            logits[held] = self._inputs[:count][held] @ self._fitted[fold]
        return logits

    def _fit(self, places: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
        inputs = self._inputs[places]
        count = max(1, len(places))

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            weights = point.astype(np.float32).reshape(start.shape)
            losses, errors = self._labels.losses(inputs @ weights, places)
            gradient = (inputs.T @ errors.astype(np.float32)).ravel() + penalty * point
            loss = losses.sum(dtype=np.float64) + penalty / 2 * point @ point
            return loss / count, gradient / count

        heart.expect_delay()
        options = {"maxiter": _ITERATIONS, "ftol": 1e-5}
        best = minimize(
            loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return best.x.astype(np.float32).reshape(start.shape)
