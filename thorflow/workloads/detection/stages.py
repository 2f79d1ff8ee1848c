"""Four-stage training, in which the proposal network and the box head take turns.

1. The trunk and the proposal network.
2. A trunk from the first weights, and the box head, on the proposals of stage 1.
3. The proposal network, on that trunk.
4. The box head.
"""

import bisect
import itertools
import logging
from collections.abc import Callable
from typing import Any

from mindspore import Tensor

from thorflow.models.faster_rcnn.losses import Losses
from thorflow.models.faster_rcnn.network import FasterRcnn, Trunk
from thorflow.optim.schedules import RunLength
from thorflow.parallel.state import Role, State, Variable, parameter_variables
from thorflow.settings import DetectorSettings
from thorflow.tensors.parameters import overwrite
from thorflow.training.parts import StepPart
from thorflow.training.step import TrainStep

_SPARE = "spare."

StepMaker = Callable[..., TrainStep]
"""Takes the network and the length, and the keywords `only` and `parts` of `assemble_step`."""

log = logging.getLogger(__name__)


class _Spare(StepPart):
    """A second trunk. It holds the first weights in stage 1, and makes the proposals in stage 2."""

    def __init__(self, trunk: Trunk, spare: Trunk) -> None:
        self.trunk = spare
        self._pairs = list(zip(trunk.get_parameters(), spare.get_parameters(), strict=True))
        for _, parameter in self._pairs:
            parameter.name = _SPARE + parameter.name

    def start(self) -> None:
        for own, spare in self._pairs:
            overwrite(spare, own.asnumpy())

    def swap(self) -> None:
        for own, spare in self._pairs:
            trained = own.asnumpy().copy()
            overwrite(own, spare.asnumpy())
            overwrite(spare, trained)

    def variables(self) -> list[Variable]:
        return parameter_variables((spare for _, spare in self._pairs), Role.PROGRESS)


class StagedStep:
    """Stands for the `TrainStep` of the current stage. Each has a new optimizer and schedule."""

    def __init__(
        self,
        detector: FasterRcnn,
        spare: Trunk,
        settings: DetectorSettings,
        length: RunLength,
        make_step: StepMaker,
    ) -> None:
        self._detector = detector
        self._spare = _Spare(detector.trunk, spare)
        self._settings = settings
        self._make_step = make_step
        self._steps_per_epoch = length.steps_per_epoch
        epochs = settings.stage_epochs
        ends = itertools.accumulate(epochs, initial=0.0)
        self._starts = [round(length.steps * end / sum(epochs)) for end in ends]
        self._enter(0, steps=0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def __call__(self, *batch: Tensor) -> Tensor | None:
        return self._next_step()(*batch)

    def compiles_next(self, *batch: Tensor) -> bool:
        return self._next_step().compiles_next(*batch)

    def restore(self, state: State) -> None:
        """A checkpoint at the end of a stage still has that stage's optimizer."""
        steps = int(state["steps"])
        if (stage := self._stage_of(steps - 1)) != self._stage:
            self._enter(stage, steps)
        self._step.restore(state)

    def _stage_of(self, step: int) -> int:
        return max(0, bisect.bisect_right(self._starts[:-1], step) - 1)

    def _next_step(self) -> TrainStep:
        steps = self._step.steps
        if (stage := self._stage_of(steps)) != self._stage:
            if self._stage == 0 and steps:
                self._spare.swap()
            log.info("Stage %d of 4 begins at step %d", stage + 1, steps)
            self._enter(stage, steps)
        return self._step

    def _enter(self, stage: int, steps: int) -> None:
        chosen = self._settings
        detector = self._detector
        trains_rpn = stage % 2 == 0
        proposer = self._spare.trunk if stage == 1 else None
        network = Losses(detector, chosen.regions, trains_rpn, not trains_rpn, proposer)
        trained = [detector.rpn if trains_rpn else detector.head]
        if stage < 2:
            trained.append(detector.trunk)
        names = {weight.name for part in trained for weight in part.trainable_params()}
        first, end = self._starts[stage : stage + 2]
        length = RunLength(self._steps_per_epoch, max(1, end - first))
        self._step = step = self._make_step(network, length, only=names, parts=[self._spare])
        rate = step.optimizer.rate
        factor = chosen.rpn_rate_factor if trains_rpn else chosen.head_rate_factor
        step.optimizer.rate = lambda done: factor * rate(done - first)
        step.steps = steps
        self._stage = stage
