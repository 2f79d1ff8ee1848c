"""Several classes for an image: the gate's measure, calibration, scores and answers."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from thorflow.data.samples import Samples
from thorflow.records.calibration import Calibration
from thorflow.records.evaluation import NOTHING_SCORED, Evaluation, Group
from thorflow.records.metric import Metric
from thorflow.records.model import ModelSpec
from thorflow.registry.gate.measure import Answers, Measure, Scorer
from thorflow.registry.gate.scores import Score, mean_of
from thorflow.training.jobs import EvaluateJob, GateEvaluation
from thorflow.workloads.calibration.applying import calibrated
from thorflow.workloads.calibration.reliability import calibration_error, reliability_bins
from thorflow.workloads.class_scores import Tally, f1_score
from thorflow.workloads.classes import MACRO_F1
from thorflow.workloads.predictions import Json
from thorflow.workloads.report_parts import Table

MICRO_F1 = Metric("micro_f1", "Micro F1", number_format=".2%", largest=1)
EXACT = Metric("exact", "All classes right", number_format=".2%", largest=1, is_binomial=True)


class SeveralMacroF1(Measure):
    """An image's output has a 1 for each of the model's classes that it names."""

    metric = MACRO_F1

    def score(self, answers: Answers) -> Score:
        return mean_of([f1_score(*each) for each in _tally(*_flags(answers)).present()])

    def scorer(self, answers: Answers) -> Scorer:
        truth, named = _flags(answers)

        def score(weights: np.ndarray) -> float:
            tally = Tally(weights @ truth, weights @ named, weights @ (truth & named))
            present = tally.samples > 0
            return float(tally.f1()[present].mean()) if present.any() else math.nan

        return score

    def guessing(self, answers: Answers) -> float:
        """Of always naming every class."""
        truth = _flags(answers)[0]
        return float(_tally(truth, np.ones_like(truth)).f1()[truth.any(0)].mean())

    def can_score(self, samples: Samples) -> bool:
        return any(samples.counts().values())

    def per_class(self, answers: Answers) -> dict[str, float]:
        tally = _tally(*_flags(answers))
        rows = zip(answers.model.classes, tally.samples, tally.f1(), strict=True)
        return {name: float(f1) for name, count, f1 in rows if count}


def _flags(answers: Answers) -> tuple[np.ndarray, np.ndarray]:
    return answers.samples.flags(answers.model.classes), answers.outputs > 0


def _tally(truth: np.ndarray, named: np.ndarray) -> Tally:
    return Tally(truth.sum(0), named.sum(0), (truth & named).sum(0))


def evaluate_several(job: EvaluateJob, samples: Samples, logits: np.ndarray) -> GateEvaluation:
    """A sample's probabilities and labels come from a calibration that was fitted without it."""
    from thorflow.workloads.calibration.fitting import cross_fit  # SciPy's optimizers load slowly.
    from thorflow.workloads.class_evaluation import stored_calibrations

    at = job.scored(len(samples))
    folds = job.folds(len(samples))
    truth = samples.flags(job.model.classes)[at]
    calibrations = stored_calibrations(job)
    if is_fitted := bool(job.fitting and len(at)):
        calibrations = cross_fit(fit_several, logits[at], truth, folds[at])
    odds, named = decided(logits, calibrations.final)
    for fold, calibration in enumerate(calibrations.folds):
        odds[folds == fold], named[folds == fold] = decided(logits[folds == fold], calibration)
    if not truth.any():
        return GateEvaluation.of(NOTHING_SCORED, named)
    tally = _tally(truth, named[at])
    chances = scipy.special.expit(odds[at])
    bins = reliability_bins(
        np.where(named[at], chances, 1 - chances).ravel(), (named[at] == truth).ravel()
    )
    metrics = {
        "macro_f1": tally.f1()[tally.samples > 0].mean(),
        "micro_f1": 2 * tally.hits.sum() / (tally.samples + tally.named).sum(),
        "exact": (named[at] == truth).all(1).mean(),
        "ece": calibration_error(bins),
        "loss": (np.logaddexp(0, odds[at]) - truth * odds[at]).mean(),
    }
    groups = {
        name: Group(
            samples=count,
            metrics={"top1": hits / count, "f1": f1}
            | ({"precision": hits / given} if given else {}),
        )
        for name, count, given, hits, f1 in zip(job.model.classes, *tally, tally.f1(), strict=True)
        if count
    }
    scores = Evaluation(
        metrics=metrics,
        samples=len(at),
        groups=groups,
        reliability=bins,
        calibration=calibrations.final if is_fitted else None,
        fold_calibrations=calibrations.folds if is_fitted else (),
        details={"thresholds": thresholds(job.model.classes, calibrations.final)},
    )
    return GateEvaluation.of(scores, named)


def fit_several(logits: np.ndarray, truth: np.ndarray) -> Calibration:
    """Platt's scaling, with one scale and a shift for each class, and a standard normal prior."""

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        odds = (1 + point[0]) * logits + point[1:]
        errors = scipy.special.expit(odds) - truth
        loss = (np.logaddexp(0, odds) - truth * odds).sum() + point @ point / 2
        return loss, point + np.append(np.vdot(errors, logits), errors.sum(0))

    logits = logits.astype(np.float64)
    start = np.zeros(1 + logits.shape[1])
    bounds = [(-0.99, None), *[(None, None)] * logits.shape[1]]
    best = scipy.optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    chances = -np.sort(-scipy.special.expit((1 + best[0]) * logits + best[1:]), axis=0)
    named = np.arange(1, len(chances) + 1)[:, None]
    expected_f1 = (2 * chances.cumsum(0) / (named + chances.sum(0))).max(0, initial=0)
    # The threshold with the best F1 is half of that F1 (Lipton et al., 2014).
    least = np.where(expected_f1 > 0, expected_f1 / 2, 0.5).clip(0.01)
    return Calibration(
        scale=1 + best[0],
        offsets=best[1:].tolist(),
        decision_offsets=(-scipy.special.logit(least)).tolist(),
    )


def decided(logits: np.ndarray, calibration: Calibration | None) -> tuple[np.ndarray, np.ndarray]:
    odds = calibrated(logits, calibration)
    return odds, odds + (np.array(calibration.decision_offsets) if calibration else 0) > 0


def thresholds(classes: Sequence[str], calibration: Calibration | None) -> dict[str, float]:
    offsets = calibration.decision_offsets if calibration else [0.0] * len(classes)
    return {
        name: float(scipy.special.expit(-offset))
        for name, offset in zip(classes, offsets, strict=True)
    }


def threshold_table(scores: Evaluation) -> Table:
    rows = [(name, f"{least:.1%}") for name, least in scores.details.get("thresholds", {}).items()]
    return Table("Each class's threshold", ("Class", "Least probability"), rows, unfolded=20)


def several_predictions(logits: np.ndarray, model: ModelSpec) -> list[Json]:
    odds, named = decided(logits, model.calibration)
    return [
        {
            "labels": [
                model.classes[at] for at in np.argsort(-chances, kind="stable") if flags[at]
            ],
            "probabilities": dict(zip(model.classes, chances.tolist(), strict=True)),
        }
        for chances, flags in zip(scipy.special.expit(odds), named, strict=True)
    ]
