"""From a classifier's logits for the validation samples to its evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from thorflow.records.evaluation import Evaluation
from thorflow.training.jobs import EvaluateJob
from thorflow.workloads.calibration.applying import calibrated, decide
from thorflow.workloads.calibration.fitting import Calibrations
from thorflow.workloads.calibration.precision import confidence_levels
from thorflow.workloads.calibration.reliability import calibration_error, reliability_bins
from thorflow.workloads.class_scores import class_groups, class_metrics
from thorflow.workloads.confusion import confusion_of
from thorflow.workloads.ranked import ranking


class Readings(NamedTuple):
    """All that is kept of each sample's logits."""

    label: np.ndarray
    log_probability: np.ndarray
    """Of the label, as `predict` gives it."""
    confidence: np.ndarray
    """The label's probability by a calibration that was not fitted on this sample."""
    in_top5: np.ndarray
    loss: np.ndarray


def stored_calibrations(job: EvaluateJob) -> Calibrations:
    return Calibrations(job.model.calibration, job.selection.calibrations if job.selection else ())


def read_logits(
    logits: np.ndarray, truth: np.ndarray, folds: np.ndarray, calibrations: Calibrations
) -> Readings:
    rows = np.arange(len(logits))
    labels = decide(logits, calibrations.final)
    scores = log_softmax(calibrated(logits, calibrations.final), axis=1)
    confidence = np.exp(scores[rows, labels])
    for fold, calibration in enumerate(calibrations.folds):
        at = rows[folds == fold]
        probabilities = softmax(calibrated(logits[at], calibration), axis=1)
        confidence[at] = probabilities[np.arange(len(at)), labels[at]]
    in_top5 = (ranking(scores, labels, 5) == truth[:, None]).any(axis=1)
    return Readings(labels, scores[rows, labels], confidence, in_top5, -scores[rows, truth])


def class_evaluation(
    classes: Sequence[str],
    truth: np.ndarray,
    groups: np.ndarray,
    readings: Readings,
    fitted: Calibrations | None,
) -> Evaluation:
    """The arrays cover the scored samples. `fitted` is what this evaluation has fitted, if any."""
    predicted = readings.label.astype(int)
    right = predicted == truth
    bins = reliability_bins(readings.confidence, right)
    metrics = {"ece": calibration_error(bins), "loss": readings.loss.mean()}
    calibration = None
    if fitted and fitted.final:
        levels = confidence_levels(readings.confidence, right, groups)
        calibration = fitted.final.model_copy(update={"levels": levels})
    return Evaluation(
        metrics=class_metrics(truth, predicted) | metrics,
        samples=len(truth),
        groups=class_groups(classes, truth, predicted),
        confusion=confusion_of(classes, truth, predicted),
        reliability=bins,
        calibration=calibration,
        fold_calibrations=fitted.folds if fitted else (),
    )
