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

from thorflow.models.faster_rcnn.losses import Losses, Named
from thorflow.models.faster_rcnn.network import FasterRcnn, Trunk
from thorflow.optim.schedules import RunLength
from thorflow.parallel.state import Role, State, Variable, parameter_variables
from thorflow.settings import DetectorSettings
from thorflow.tensors.parameters import overwrite
from thorflow.training.step import TrainStep

BATCH_TENSORS = 7
_SPARE = "spare."

PartsMaker = Callable[[Losses, list[str], RunLength], dict[str, Any]]
"""A step's keywords, for training the parameters of those names for that long."""

log = logging.getLogger(__name__)


class StagedStep(TrainStep):
    """It builds itself anew at each stage, with a new optimizer and schedule.

    The `spare` trunk holds the first weights in stage 1, and makes the proposals in stage 2.
    """

    def __init__(
        self,
        detector: FasterRcnn,
        spare: Trunk,
        settings: DetectorSettings,
        length: RunLength,
        make_parts: PartsMaker,
    ) -> None:
        self._detector, self._spare, self._settings = detector, spare, settings
        self._make_parts, self._steps_per_epoch = make_parts, length.steps_per_epoch
        self._pairs = list(
            zip(detector.trunk.get_parameters(), spare.get_parameters(), strict=True)
        )
        for _, parameter in self._pairs:
            parameter.name = _SPARE + parameter.name
        epochs = settings.stage_epochs
        self._starts = [
            round(length.steps * e / sum(epochs)) for e in itertools.accumulate(epochs, initial=0.0)
        ]
        self._enter(0, steps=0)

    def __call__(self, *batch: Tensor) -> Tensor | None:
        self._move_on()
        return super().__call__(*batch)

    def compiles_next(self, *batch: Tensor) -> bool:
        self._move_on()
        return super().compiles_next(*batch)

    def variables(self) -> list[Variable]:
        spares = parameter_variables((spare for _, spare in self._pairs), Role.PROGRESS)
        return [v for v in super().variables() if not v.name.startswith(_SPARE)] + spares

    def restore(self, state: State) -> None:
        """A checkpoint at the end of a stage still has that stage's optimizer."""
        steps = int(state["steps"])
        if (stage := self._stage_of(steps - 1)) != self._stage:
            self._enter(stage, steps)
        super().restore(state)

    def _start(self) -> None:
        super()._start()
        for own, spare in self._pairs:
            overwrite(spare, own.asnumpy())

    def _stage_of(self, step: int) -> int:
        return max(0, bisect.bisect_right(self._starts[:-1], step) - 1)

    def _move_on(self) -> None:
        if (stage := self._stage_of(self.steps)) == self._stage:
            return
        if self._stage == 0 and self.steps:
            for own, spare in self._pairs:
                trained = own.asnumpy().copy()
                overwrite(own, spare.asnumpy())
                overwrite(spare, trained)
        log.info("Stage %d of 4 begins at step %d", stage + 1, self.steps)
        self._enter(stage, self.steps)

    def _enter(self, stage: int, steps: int) -> None:
        chosen, detector, is_rpn_s = self._settings, self._detector, stage % 2 == 0
        proposer = self._spare if stage == 1 else None
        network = Losses(detector, chosen.regions, is_rpn_s, not is_rpn_s, proposer)
        trained = [
            detector.rpn if is_rpn_s else detector.head,
            *([detector.trunk] if stage < 2 else []),
        ]
        names = [weight.name for part in trained for weight in part.trainable_params()]
        first, end = self._starts[stage : stage + 2]
        parts = self._make_parts(
            network, names, RunLength(self._steps_per_epoch, max(1, end - first))
        )
        rate, factor = (
            parts["optimizer"].rate,
            chosen.rpn_rate_factor if is_rpn_s else chosen.head_rate_factor,
        )
        parts["optimizer"].rate = lambda step: factor * rate(step - first)
        super().__init__(network, Named(), network_inputs=BATCH_TENSORS, **parts)
        self._stage, self.steps = stage, steps
