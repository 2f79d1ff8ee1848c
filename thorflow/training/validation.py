"""Scores the validation data after each epoch, keeps the best weights, and stops early."""

import logging

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import gather, sum_arrays, world
from thorflow.parallel.state import State
from thorflow.records.model import KeptEpoch
from thorflow.registry.best import Best
from thorflow.training.jobs import Criterion, TrainJob, chooses_epoch
from thorflow.training.loop import Loop
from thorflow.training.objective import Evaluator
from thorflow.training.step import TrainStep

log = logging.getLogger(__name__)


class Validation:
    """Called between steps, on all ranks. It decides by the loop's history, which a checkpoint
    holds, so a resumed run decides as an uninterrupted one does."""

    def __init__(self, job: TrainJob, evaluator: Evaluator, loop: Loop, length: RunLength) -> None:
        if chooses_epoch(job.settings) and job.criterion is None:
            raise ValueError("train.keep_best and train.patience need the job's criterion.")
        self._train = job.settings.train
        self._criterion = job.criterion
        self._evaluator = evaluator
        self._loop = loop
        self._length = length

    def __call__(self, steps: int) -> None:
        is_last = steps == self._length.steps
        ends_epoch = steps > 0 and steps % self._length.steps_per_epoch == 0
        if not (ends_epoch or (is_last and self._train.keep_best)):
            return
        if not self._loop.history.has_scores(steps):
            self._score(steps)
        if self._train.patience and not is_last and self._can_choose():
            self._stop_if_stale(steps, self._train.patience)

    def _score(self, steps: int) -> None:
        heart.expect_delay()
        weights = _rank_0_weights(self._loop.step)
        metrics = self._evaluator(weights).scores.metrics
        self._loop.history.add_scores(steps, metrics)
        figures = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        log.info("Epoch %g: %s", self._epoch(steps), figures or "nothing can be scored")
        keeps = self._train.keep_best and self._can_choose() and world()[0] == 0
        # Of equally good epochs the last is kept, since it has been trained the longest.
        if keeps and self._best_steps()[-1] == steps:
            self._loop.best = Best(steps, {name: each.copy() for name, each in weights.items()})

    def _stop_if_stale(self, steps: int, patience: int) -> None:
        stale = steps - self._best_steps()[0] >= patience * self._length.steps_per_epoch
        # Rank 0 decides, since a rank that stopped alone would leave the others waiting.
        if gather(np.array([stale], np.int32))[0, 0]:
            self._loop.stopped_at_epoch = steps // self._length.steps_per_epoch

    def kept(self) -> KeptEpoch | None:
        if self._criterion is None or (best := self._loop.best) is None:
            return None
        return KeptEpoch(epoch=self._epoch(best.step), step=best.step, metric=self._criterion.name)

    def _can_choose(self) -> bool:
        """Not if too little of the validation data is unseen to give the criterion a value."""
        assert self._criterion is not None
        return self._criterion.name in self._loop.history.validation_curves()

    def _best_steps(self) -> list[int]:
        assert self._criterion is not None
        return best_steps(self._loop.history.validation_curves(), self._criterion)

    def _epoch(self, steps: int) -> float:
        return round(steps / self._length.steps_per_epoch, 2)


def best_steps(curves: dict[str, list[tuple[int, float]]], criterion: Criterion) -> list[int]:
    """Those that share the best score. One that is not a number is the worst."""
    steps, values = np.array(curves[criterion.name]).T
    merits = np.nan_to_num(values if criterion.higher_is_better else -values, nan=-np.inf)
    return [int(step) for step in steps[merits == merits.max()]]


def _rank_0_weights(step: TrainStep) -> State:
    """Ranks that train alone have different weights, and a score must be that of one model."""
    weights = step.weights()
    (rank, ranks) = world()
    if ranks == 1 or not step.strategy.trains_alone:
        return weights
    sums = sum_arrays([each if rank == 0 else np.zeros_like(each) for each in weights.values()])
    pairs = zip(weights.items(), sums, strict=True)
    return {name: total.astype(own.dtype) for (name, own), total in pairs}
