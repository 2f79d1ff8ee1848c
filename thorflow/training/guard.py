"""What follows from a step being finite or not: loss scale, counters and running statistics."""

from collections.abc import Sequence

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.parallel.state import Role, Variable, parameter_variables
from thorflow.settings import LossScaleSettings
from thorflow.tensors.flat_buffer import FlatBuffer
from thorflow.tensors.primitives import assign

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
        self.each = ops.HyperMap()
        self.assign = ops.Assign()

    def flat(self) -> Tensor:
        return self.layout.pack(self.values)

    def construct(self, old: Tensor, new: Tensor, finite: Tensor) -> Tensor:
        kept = ops.select(ops.logical_and(finite, ops.isfinite(new)), new, old)
        self.each(self.assign, self.values, self.layout.unpack(kept))
        return finite
