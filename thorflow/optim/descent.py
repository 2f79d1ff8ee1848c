"""An optimizer's passes over all parameters, in standard operators or one CPU kernel each."""

from collections.abc import Sequence

import mindspore as ms
from mindspore import ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import assign


class InnerProduct(nn.Cell):
    def __init__(self, tuned: bool) -> None:
        super().__init__()
        self.kernel = operators.inner_product() if tuned else None
        self.each = ops.HyperMap()
        self.multiply = ops.Mul()
        self.total = ops.ReduceSum()

    def construct(self, left: Tensors, right: Tensors) -> Tensor:
        if self.kernel is not None:
            return self.kernel(*(left + right)).reshape(())
        return ops.stack(self.each(self.total, self.each(self.multiply, left, right))).sum()


class Descent(nn.Cell):
    """v ← momentum·v + (1 − dampening)·(scale·direction + decay·w), then w ← w − rate·v.

    It does so only if `finite`, but never branches on that: it would make the device wait.
    """

    def __init__(
        self,
        weights: ParameterTuple,
        decays: Sequence[float],
        rate_factors: Sequence[float],
        momentum: float,
        dampening: float,
        nesterov: bool,
        tuned: bool,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.weights = weights
        self.velocities = weights.clone("velocity", "zeros")
        self.intake = 1.0 - dampening
        decays = [self.intake * decay for decay in decays]
        self.decays = tuple(Tensor(decay, ms.float32) for decay in decays)
        self.factors = tuple(Tensor(factor, ms.float32) for factor in rate_factors)
        self.by_weight = Tensor([*decays, *rate_factors], ms.float32)
        self.momentum = Tensor(momentum, ms.float32)
        self.nesterov = nesterov
        self.nesterov_flag = Tensor(float(nesterov), ms.float32)
        self.kernel = operators.descend() if tuned else None
        self.each = ops.HyperMap()
        self.apply_momentum = ops.ApplyMomentum()

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Tensor:
        taken = finite.to(ms.float32)
        scale = scale * self.intake
        if self.kernel is not None:
            settings = ops.stack([taken, scale, rate, self.momentum, self.nesterov_flag])
            tensors = self.weights + self.velocities + directions
            return self.kernel(settings, self.by_weight, *tensors).reshape(()) > 0
        # A skipped step has a rate of 0 and a momentum of 1, which change nothing.
        momentum = taken * self.momentum + (1 - taken)
        step = ops.partial(self._step, scale, taken * rate, momentum, ~finite)
        self.each(step, self.weights, self.velocities, directions, self.decays, self.factors)
        return finite

    def _step(
        self,
        scale: Tensor,
        rate: Tensor,
        momentum: Tensor,
        skip: Tensor,
        weight: Tensor,
        velocity: Tensor,
        direction: Tensor,
        decay: Tensor,
        factor: Tensor,
    ) -> Tensor:
        rate = ops.mul(rate, factor)
        gradient = ops.add(ops.mul(direction, scale), ops.mul(weight, decay)).masked_fill(skip, 0.0)
        if self.nesterov:  # by hand: ApplyMomentum's own option does nothing on CPU
            new_velocity = ops.add(ops.mul(velocity, momentum), gradient)
            assign(velocity, new_velocity)
            lookahead = ops.add(ops.mul(new_velocity, momentum), gradient)
            return assign(weight, ops.sub(weight, ops.mul(lookahead, rate)))
        return self.apply_momentum(weight, velocity, rate, gradient, momentum)
