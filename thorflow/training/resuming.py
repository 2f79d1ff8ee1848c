"""Takes a step's state to a checkpoint and back, on all ranks together."""

import logging
import math
from functools import partial

import numpy as np

from thorflow.errors import CorruptError
from thorflow.parallel.collectives import gather, world
from thorflow.records.model import ModelSpec
from thorflow.registry.checkpoints import MOST_FAILURES_IN_A_ROW, Checkpoint, Checkpoints
from thorflow.registry.curves import Curves
from thorflow.training.step import State, TrainStep

log = logging.getLogger(__name__)


class Saver:
    def __init__(
        self, step: TrainStep, checkpoints: Checkpoints, model: ModelSpec, arithmetic: str
    ) -> None:
        self._step, self._checkpoints, self._model = step, checkpoints, model
        self._arithmetic = arithmetic
        self._failures = 0

    def save(self, seconds: float, history: Curves) -> None:
        """Ranks with state of their own must all call it, and wait for the store."""
        step, (rank, ranks) = self._step, world()
        parts = ranks if step.has_own_state() else 0
        if (not parts or self._write_parts()) and rank == 0:
            checkpoint = Checkpoint(
                step.steps, seconds, step.state(), history, parts, self._model, self._arithmetic
            )
            self._checkpoints.save(checkpoint)

    def wait(self) -> bool:
        return self._checkpoints.wait()

    def _write_parts(self) -> bool:
        written = True
        try:
            self._checkpoints.write_part(self._step.steps, world()[0], self._step.own_state())
        except Exception as error:  # Each file system has its own.
            if self._failures >= MOST_FAILURES_IN_A_ROW:
                raise
            log.warning("A checkpoint could not be written: %s", error)
            written = False
        everywhere = bool(gather(np.array([written], np.int32)).all())
        self._failures = 0 if everywhere else self._failures + 1
        return everywhere


def resume(step: TrainStep, checkpoints: Checkpoints) -> Checkpoint | None:
    """From the newest one that every rank can read."""
    at_most = math.inf
    while True:
        checkpoint, own = _newest(checkpoints, at_most)
        found = gather(np.array([checkpoint.step if checkpoint else -1], np.int64))
        if found.min() == found.max():
            break
        at_most = float(found.min())
    if checkpoint is None:
        return None
    step.restore(checkpoint.state)
    log.info("Continuing from the checkpoint of step %d", checkpoint.step)
    if own is not None:
        step.restore_own(own)
    elif checkpoint.parts or step.has_own_state():
        step.restore_from_others(checkpoint, partial(checkpoints.read_part, checkpoint.step))
    return checkpoint


def _newest(checkpoints: Checkpoints, at_most: float) -> tuple[Checkpoint | None, State | None]:
    rank, ranks = world()
    while (checkpoint := checkpoints.newest(at_most)) and checkpoint.parts == ranks:
        try:
            return checkpoint, checkpoints.read_part(checkpoint.step, rank)
        except CorruptError as error:
            log.warning("Passing over the checkpoint of step %d: %s", checkpoint.step, error)
            at_most = checkpoint.step - 1
    return checkpoint, None
