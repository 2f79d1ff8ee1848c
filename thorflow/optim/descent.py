"""An optimizer's passes over all parameters, in standard operators or one CPU kernel each."""

from collections.abc import Sequence

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import assign


class InnerProduct(nn.Cell):
    def __init__(self, tuned: bool) -> None:
        super().__init__()
        self.kernel = operators.inner_product() if tuned else None
        self.each, self.multiply, self.total = ops.HyperMap(), ops.Mul(), ops.ReduceSum()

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
        self.nesterov, self.nesterov_flag = nesterov, Tensor(float(nesterov), ms.float32)
        self.kernel = operators.descend() if tuned else None
        self.each = ops.HyperMap()
        self.apply_momentum = ops.ApplyMomentum()

    def state(self) -> list[Parameter]:
        return list(self.velocities)

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Tensor:
        run, scale = finite.to(ms.float32), scale * self.intake
        if self.kernel is not None:
            settings = ops.stack([run, scale, rate, self.momentum, self.nesterov_flag])
            tensors = self.weights + self.velocities + directions
            return self.kernel(settings, self.by_weight, *tensors).reshape(()) > 0
        step = ops.partial(self._step, scale, run * rate, run * self.momentum + (1 - run), ~finite)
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
        push = ops.add(ops.mul(direction, scale), ops.mul(weight, decay)).masked_fill(skip, 0.0)
        if self.nesterov:  # by hand: ApplyMomentum's own option does nothing on CPU
            renewed = ops.add(ops.mul(velocity, momentum), push)
            assign(velocity, renewed)
            ahead = ops.add(ops.mul(renewed, momentum), push)
            return assign(weight, ops.sub(weight, ops.mul(ahead, rate)))
        return self.apply_momentum(weight, velocity, rate, push, momentum)
