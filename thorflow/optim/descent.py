"""An optimizer's passes over all parameters, in standard operators or one CPU kernel each."""

from collections import defaultdict
from collections.abc import Sequence

import mindspore as ms
from mindspore import ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.tensors.flat_buffer import FlatBuffer, Picker, Tensors


class InnerProduct(nn.Cell):
    def __init__(self, tuned: bool) -> None:
        super().__init__()
        self.kernel = operators.inner_product() if tuned else None
        self.each = ops.HyperMap()
        self.reshape = ops.Reshape()

    def construct(self, left: Tensors, right: Tensors) -> Tensor:
        if self.kernel is not None:
            return self.kernel(*(left + right)).reshape(())
        return (self._packed(left) * self._packed(right)).sum()

    def _packed(self, tensors: Tensors) -> Tensor:
        return ops.concat(self.each(self.reshape, tensors, ((-1,),) * len(tensors)))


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
        self.by_weight = Tensor([*decays, *rate_factors], ms.float32)
        self.momentum = Tensor(momentum, ms.float32)
        self.nesterov_flag = Tensor(float(nesterov), ms.float32)
        self.kernel = operators.descend() if tuned else None
        alike = defaultdict(list)
        for place, options in enumerate(zip(decays, rate_factors, strict=True)):
            alike[options].append(place)
        self.groups = tuple(
            _Group(weights, places, decay, factor, nesterov)
            for (decay, factor), places in ({} if tuned else alike).items()
        )

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Tensor:
        taken = finite.to(ms.float32)
        if self.intake != 1:
            scale = scale * self.intake
        if self.kernel is not None:
            settings = ops.stack([taken, scale, rate, self.momentum, self.nesterov_flag])
            tensors = self.weights + self.velocities + directions
            return self.kernel(settings, self.by_weight, *tensors).reshape(()) > 0
        # A skipped step has a rate of 0 and a momentum of 1, which change nothing.
        momentum = self.momentum.masked_fill(~finite, 1.0)
        for group in self.groups:
            group(self.weights, self.velocities, directions, scale, taken * rate, momentum, finite)
        return finite


class _Group(nn.Cell):
    """Weights with the same decay and rate, as one vector. Only writing is done one by one."""

    def __init__(
        self,
        weights: ParameterTuple,
        places: list[int],
        decay: float,
        factor: float,
        nesterov: bool,
    ) -> None:
        super().__init__()
        self.pick = Picker(places)
        self.layout = FlatBuffer([weights[place].shape for place in places])
        self.decay = Tensor(decay, ms.float32)
        self.factor = factor
        self.nesterov = nesterov
        self.each = ops.HyperMap()
        self.assign = ops.Assign()
        self.apply_momentum = ops.ApplyMomentum()

    def construct(
        self,
        weights: Tensors,
        velocities: Tensors,
        directions: Tensors,
        scale: Tensor,
        rate: Tensor,
        momentum: Tensor,
        finite: Tensor,
    ) -> Tensors:
        weights = self.pick(weights)
        velocities = self.pick(velocities)
        if self.factor != 1:
            rate = rate * self.factor
        weight = self.layout.pack(weights)
        gradient = self.layout.pack(self.pick(directions)) * scale + weight * self.decay
        gradient = gradient.masked_fill(~finite, 0.0)
        if self.nesterov:  # by hand: ApplyMomentum's own option does nothing on CPU
            velocity = self.layout.pack(velocities) * momentum + gradient
            moved = weight - (velocity * momentum + gradient) * rate
            values = self.layout.unpack(velocity) + self.layout.unpack(moved)
            return self.each(self.assign, velocities + weights, values)
        count = len(weights)
        gradients = self.layout.unpack(gradient)
        rates, momenta = (rate,) * count, (momentum,) * count
        return self.each(self.apply_momentum, weights, velocities, rates, gradients, momenta)
