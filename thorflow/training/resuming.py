"""Takes a step's state to a checkpoint and back, on all ranks together."""

import logging
import math

import numpy as np

from thorflow.errors import CorruptError
from thorflow.parallel.collectives import gather, world
from thorflow.parallel.state import Placement, State, Variable, join_rows
from thorflow.records.model import Code, ModelSpec
from thorflow.registry.best import Best
from thorflow.registry.checkpoints import MOST_FAILURES_IN_A_ROW, Checkpoint, Checkpoints
from thorflow.registry.curves import Curves
from thorflow.storage.migrations import checkpoint_state_from_1, rank_state_from_2
from thorflow.storage.provenance import this_code
from thorflow.training.step import TrainStep

log = logging.getLogger(__name__)


class Saver:
    def __init__(
        self, step: TrainStep, checkpoints: Checkpoints, model: ModelSpec, arithmetic: str
    ) -> None:
        self._step = step
        self._checkpoints = checkpoints
        self._model = model
        self._arithmetic = arithmetic
        self._failures = 0
        self.needs_all_ranks = bool(_own_variables(step))
        """Whether each rank writes a part of a checkpoint."""
        self.code = this_code()
        self.earlier_code: tuple[Code, ...] = ()

    def follow(self, checkpoint: Checkpoint) -> None:
        """Takes over which code has taken steps so far, and says so if that was other code."""
        self.earlier_code = tuple(c for c in checkpoint.code if c.sha256 != self.code.sha256)
        if self.earlier_code:
            log.warning(
                "This run has steps by %s, and goes on with %s. It keeps its settings, but its "
                "weights may differ from those that either gives alone.",
                " and ".join(map(str, self.earlier_code)),
                self.code,
            )

    def save(self, seconds: float, history: Curves, best: Best | None = None) -> None:
        """Ranks with state of their own must all call it, and wait for the store."""
        step = self._step
        rank, ranks = world()
        parts = ranks if self.needs_all_ranks else 0
        if (not parts or self._write_parts()) and rank == 0:
            checkpoint = Checkpoint(
                step=step.steps,
                train_seconds=seconds,
                state=step.state(),
                history=history,
                parts=parts,
                model=self._model,
                arithmetic=self._arithmetic,
                best=best,
                code=(*self.earlier_code, self.code),
            )
            self._checkpoints.save(checkpoint)

    def wait(self) -> bool:
        return self._checkpoints.wait()

    def _write_parts(self) -> bool:
        own = {variable.name: variable.read() for variable in _own_variables(self._step)}
        written = True
        try:
            self._checkpoints.write_part(self._step.steps, world()[0], own)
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
    step.restore(checkpoint_state_from_1(checkpoint.state))
    log.info("Continuing from the checkpoint of step %d", checkpoint.step)
    if own is not None:
        if "quantized.stripe" in own:
            lengths = gather(np.array([len(own["quantized.stripe"])], np.int64))
            own = rank_state_from_2(own, int(lengths[: world()[0]].sum()))
        for variable in _own_variables(step):
            variable.write(own[variable.name])
    elif checkpoint.parts or _own_variables(step):
        _restore_from_other_ranks(step, checkpoint, checkpoints)
    return checkpoint


def _own_variables(step: TrainStep) -> list[Variable]:
    """Those that differ between the ranks."""
    if world()[1] == 1:
        return []
    return [v for v in step.variables() if step.strategy.trains_alone or not v.is_shared]


def _restore_from_other_ranks(
    step: TrainStep, checkpoint: Checkpoint, checkpoints: Checkpoints
) -> None:
    """Another number of ranks wrote the checkpoint."""
    variables = step.variables()
    split = [variable for variable in variables if variable.placement is Placement.SPLIT]
    if split and checkpoint.parts:
        parts = [checkpoints.read_part(checkpoint.step, rank) for rank in range(checkpoint.parts)]
        for variable in split:
            variable.write_whole(join_rows([part[variable.name] for part in parts]))
    if step.strategy.trains_alone or any(v.placement is Placement.PER_RANK for v in variables):
        log.info(
            "On other ranks, residuals start at zero and a block goes on from rank 0's weights"
        )


def _newest(checkpoints: Checkpoints, at_most: float) -> tuple[Checkpoint | None, State | None]:
    rank, ranks = world()
    while (checkpoint := checkpoints.newest(at_most)) and checkpoint.parts == ranks:
        try:
            return checkpoint, checkpoints.read_part(checkpoint.step, rank)
        except CorruptError as error:
            log.warning("Passing over the checkpoint of step %d: %s", checkpoint.step, error)
            at_most = checkpoint.step - 1
    return checkpoint, None
