"""Which validation samples a score counts: those that are new to the model, each once."""

import numpy as np

from thorflow.data.samples import Samples
from thorflow.records.calibration import Calibration
from thorflow.records.evaluation import Evaluation, Unscored
from thorflow.registry.gate.bootstrap import estimate
from thorflow.registry.gate.measure import Answers
from thorflow.registry.gate.scores import share
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.training.jobs import FOLDS, LEFT_OUT, NO_FOLD, Selection
from thorflow.workloads.workload import Workload

# Odd, with well-mixed bits. The hold-out goes by the same digests, and must not decide the fold.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def select(
    samples: Samples, seen_samples: SeenSamples | None, calibrations: tuple[Calibration, ...] = ()
) -> Selection:
    """`seen_samples` is None where nothing is known of what the model was trained on."""
    seen = np.zeros(len(samples), bool)
    folds = np.full(len(samples), NO_FOLD)
    if seen_samples:
        seen = seen_samples.has_seen(samples)
        folds = _folds(samples, seen_samples.val)
    repeated = ~samples.first_copies() & ~seen
    folds[seen | repeated] = LEFT_OUT
    left_out = Unscored(
        seen=int(seen.sum()) if seen_samples else None, repeated=int(repeated.sum())
    )
    return Selection(
        packed=Selection.pack(folds),
        left_out=left_out,
        calibrations=calibrations,
        train_counts=seen_samples.train.counts() if seen_samples else {},
    )


def _folds(samples: Samples, own: Samples) -> np.ndarray:
    """A sample of the model's own validation data keeps its group's fold in any other dataset."""
    order = np.argsort(own.ids)
    places = order[np.searchsorted(own.ids, samples.ids, sorter=order).clip(max=len(own) - 1)]
    groups = np.where(own.ids[places] == samples.ids, own.groups[places], samples.groups)
    folds = (groups.astype(np.uint64) * _MULTIPLIER >> np.uint64(32)).astype(np.int64) % FOLDS
    return np.where(np.isin(groups, own.groups), folds, NO_FOLD)


def measured(workload: Workload, answers: Answers) -> Evaluation:
    """By its measures alone, for a workload whose evaluator can't leave samples out."""
    metrics = {
        measure.metric.name: measure.score(answers).value
        for measure in (workload.measure, *workload.other_measures)
        if measure.can_score(answers.samples)
    }
    return Evaluation(metrics=metrics, samples=len(answers.samples), groups={})


def share_intervals(
    workload: Workload, answers: Answers, scores: Evaluation
) -> dict[str, tuple[float, float]]:
    """The gate's own. Where it has none, each group counts as one sample."""
    measures = {each.metric: each for each in (workload.measure, *workload.other_measures)}
    groups = len(np.unique(answers.samples.groups))
    intervals = {}
    for metric in workload.metrics:
        if metric.name not in scores.metrics:
            continue
        # A loss is scored with each fold's own calibration, which the gate's outputs lack.
        if metric in measures and metric.largest == 1:
            score = estimate(measures[metric], answers)
        elif metric.is_binomial:
            score = share(scores.metrics[metric.name], groups)
        else:
            continue
        intervals[metric.name] = score.low, score.high
    return intervals
