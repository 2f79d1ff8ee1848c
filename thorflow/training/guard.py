"""What follows from a step being finite or not: loss scale, counters and running statistics."""

from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.parallel.collectives import gather
from thorflow.parallel.state import Role, State, Variable, parameter_variables
from thorflow.settings import LossScaleSettings
from thorflow.tensors.flat_buffer import FlatBuffer, Tensors
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import assign
from thorflow.training.parts import StepPart

LARGEST_SCALE = 2.0**24


def _scalar(value: float, name: str) -> Parameter:
    return Parameter(Tensor(value, ms.float32), name, requires_grad=False)


class LossScale(nn.Cell):
    def __init__(self, settings: LossScaleSettings) -> None:
        super().__init__(auto_prefix=False)
        self.dynamic = settings.dynamic
        self.growth_steps = settings.growth_steps
        self.value = _scalar(settings.initial, "loss_scale.value")
        self.finite_in_a_row = _scalar(0, "loss_scale.finite_in_a_row")
        self.skipped_in_a_row = _scalar(0, "loss_scale.skipped_in_a_row")
        self.longest_skip = _scalar(0, "loss_scale.longest_skip")
        self.skipped = _scalar(0, "loss_scale.skipped")

    def construct(self, finite: Tensor) -> Tensor:
        good = finite.to(ms.float32)
        assign(self.skipped, self.skipped + (1 - good))
        assign(self.skipped_in_a_row, (self.skipped_in_a_row + 1) * (1 - good))
        assign(self.longest_skip, ops.maximum(self.longest_skip, self.skipped_in_a_row))
        if self.dynamic:
            streak = (self.finite_in_a_row + 1) * good
            grow = (streak >= self.growth_steps).to(ms.float32)
            assign(self.finite_in_a_row, streak * (1 - grow))
            factor = (1 + grow) * (1 + good) / 2  # 2 to grow, 1/2 after a skip, otherwise 1
            assign(self.value, ops.clamp(self.value * factor, 1.0, LARGEST_SCALE))
        return finite

    def variables(self) -> list[Variable]:
        return parameter_variables(self.get_parameters(), Role.PROGRESS)


class Statistics(nn.Cell):
    """A network's running statistics, which a forward pass changes before anyone knows whether the
    step is finite. They are set to the ranks' mean, or put back: no rank has its own state."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        super().__init__(auto_prefix=False)
        # One of its own, so that there is something to pack for a network without statistics.
        self.values = ParameterTuple([*parameters, _scalar(0, "statistics.spare")])
        self.layout = FlatBuffer([value.shape for value in self.values])
        self.size = sum(self.layout.sizes)
        self.nothing = Tensor([0], ms.float32)
        self.each = ops.HyperMap()
        self.assign = ops.Assign()

    def flat(self) -> Tensor:
        return self.nothing if self.size == 1 else self.layout.pack(self.values)

    def construct(self, old: Tensor, new: Tensor, finite: Tensor) -> Tensor:
        if self.size == 1:
            return finite
        kept = ops.select(ops.logical_and(finite, ops.isfinite(new)), new, old)
        self.each(self.assign, self.values, self.layout.unpack(kept))
        return finite


class OwnStatistics(StepPart):
    """Running statistics that stay on their rank, and so cost a step no operator.

    Training does not read them. One that is no longer finite gets its last finite value back.
    """

    STEPS_BETWEEN_CHECKS = 100

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters = tuple(parameters)
        self._ends = np.cumsum([parameter.size for parameter in parameters])
        self._last_finite = np.zeros(self._ends[-1], np.float32)

    def feed(self, steps: int, batch: Tensors) -> Tensors:
        if steps % self.STEPS_BETWEEN_CHECKS == 0:
            values = self._read()
            self._last_finite[...] = self._mended(values)
            if not np.isfinite(values).all():
                parts = self._split(self._last_finite)
                for parameter, part in zip(self._parameters, parts, strict=True):
                    overwrite(parameter, part)
        return batch

    def weights(self) -> State:
        """Those of rank 0."""
        parts = self._split(gather(self._mended(self._read()))[0])
        return {each.name: part for each, part in zip(self._parameters, parts, strict=True)}

    def variables(self) -> list[Variable]:
        return [Variable("statistics.last_finite", self._last_finite)]

    def _read(self) -> np.ndarray:
        return ops.concat(self._parameters).asnumpy()

    def _mended(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(values), values, self._last_finite)

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self._ends[:-1])
