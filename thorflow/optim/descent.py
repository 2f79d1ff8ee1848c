"""An optimizer's passes over all parameters, in standard operators or one CPU kernel each."""

from collections.abc import Sequence

import mindspore as ms
from mindspore import ParameterTuple, Tensor, nn, ops

from thorflow.kernels import operators

Tensors = tuple[Tensor, ...]


class InnerProduct(nn.Cell):
    def __init__(self, tuned: bool) -> None:
        super().__init__()
        self.kernel = operators.inner_product() if tuned else None

    def construct(self, left: Tensors, right: Tensors) -> Tensor:
        if self.kernel is not None:
            return self.kernel(*(left + right)).reshape(())
        return ops.addn([(left[index] * right[index]).sum() for index in range(len(left))])


class Descent(nn.Cell):
    """v ← momentum·v + scale·direction + decay·w, then w ← w − rate·v, but only if `finite`.

    Nothing branches on `finite`, because that would make an accelerator wait for the host.
    """

    def __init__(
        self,
        weights: ParameterTuple,
        decays: Sequence[float],
        momentum: float,
        nesterov: bool,
        tuned: bool,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.weights = weights
        self.velocities = weights.clone("velocity", "zeros")
        self.decays = tuple(decays)
        self.decay_vector = Tensor(list(decays), ms.float32)
        self.momentum = Tensor(momentum, ms.float32)
        self.nesterov = Tensor(float(nesterov), ms.float32)
        self.kernel = operators.descend() if tuned else None
        self.apply_momentum = ops.ApplyMomentum(use_nesterov=nesterov)

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Tensor:
        run = finite.astype(ms.float32)
        if self.kernel is not None:
            settings = ops.stack([run, scale, rate, self.momentum, self.nesterov])
            tensors = self.weights + self.velocities + directions
            return self.kernel(settings, self.decay_vector, *tensors).reshape(()) > 0
        momentum = run * self.momentum + (1 - run)
        for index in range(len(directions)):
            weight = self.weights[index]
            push = directions[index] * scale
            if self.decays[index]:
                push = push + self.decays[index] * weight
            push = ops.masked_fill(push, ops.logical_not(finite), 0.0)
            self.apply_momentum(weight, self.velocities[index], run * rate, push, momentum)
        return finite
