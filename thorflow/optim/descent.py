"""An optimizer's passes over all parameters, in standard operators or one CPU kernel each."""

from collections import defaultdict

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.optim.chain import Group, Link, Passed
from thorflow.optim.flat_velocity import flat_velocity, velocity_variables
from thorflow.optim.rules import Momentum
from thorflow.parallel.state import Variable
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


class Descent(Link):
    """The `Momentum` rule with weight decay, fused: one pass over each weight."""

    def __init__(self, rule: Momentum) -> None:
        super().__init__()
        self.rule = rule
        self.intake = 1.0 - rule.dampening
        self.momentum = Tensor(rule.momentum, ms.float32)
        self.nesterov_flag = Tensor(float(rule.nesterov), ms.float32)

    def init(self, group: Group) -> Group:
        self.weights = ParameterTuple(group.weights)
        self.velocities = self.weights.clone("velocity", "zeros") if group.tuned else ()
        decays = [self.intake * decay for decay in group.decays()]
        self.by_weight = Tensor([*decays, *group.rate_factors()], ms.float32)
        self.kernel = operators.descend() if group.tuned else None
        alike = defaultdict(list)
        for place, options in enumerate(zip(decays, group.rate_factors(), strict=True)):
            alike[options].append(place)
        # The dampening is in the scale and the decays already.
        rule = Momentum(self.rule.momentum, 0.0, self.rule.nesterov)
        self.groups = tuple(
            _Alike(self.weights, places, decay, factor, rule)
            for (decay, factor), places in ({} if group.tuned else alike).items()
        )
        return group._replace(weights=())

    def momenta(self) -> list[Parameter]:
        return [*self.velocities, *(each for group in self.groups for each in group.velocities)]

    def variables(self) -> list[Variable]:
        if not (self.groups and self.rule.nesterov):
            return super().variables()
        parts = ((group.velocities[0], group.weights) for group in self.groups)
        return [variable for part in parts for variable in velocity_variables(*part)]

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        taken = finite.to(ms.float32)
        if self.intake != 1:
            scale = scale * self.intake
        if self.kernel is not None:
            settings = ops.stack([taken, scale, rate, self.momentum, self.nesterov_flag])
            tensors = self.weights + self.velocities + directions
            return (), scale, self.kernel(settings, self.by_weight, *tensors).reshape(()) > 0
        # A skipped step has a rate of 0 and a momentum of 1, which change nothing.
        momentum = self.momentum.masked_fill(~finite, 1.0)
        for group in self.groups:
            group(directions, scale, taken * rate, momentum, finite)
        return (), scale, finite


class _Alike(nn.Cell):
    """Weights with the same decay and rate, as one vector. Only writing is done one by one."""

    def __init__(
        self,
        weights: ParameterTuple,
        places: list[int],
        decay: float,
        factor: float,
        rule: Momentum,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.pick = Picker(places)
        self.weights = ParameterTuple(weights[place] for place in places)
        self.layout = FlatBuffer([weight.shape for weight in self.weights])
        if rule.nesterov:
            self.velocities = ParameterTuple([flat_velocity(self.weights)])
        else:
            self.velocities = self.weights.clone("velocity", "zeros")
        self.decay = Tensor(decay, ms.float32)
        self.factor = factor
        self.rule = rule
        self.each = ops.HyperMap()
        self.assign = ops.Assign()
        self.apply_momentum = ops.ApplyMomentum()

    def construct(
        self,
        directions: Tensors,
        scale: Tensor,
        rate: Tensor,
        momentum: Tensor,
        finite: Tensor,
    ) -> Tensors:
        weights = self.weights
        velocities = self.velocities
        if self.factor != 1:
            rate = rate * self.factor
        weight = self.layout.pack(weights)
        gradient = self.layout.pack(self.pick(directions)) * scale + weight * self.decay
        gradient = gradient.masked_fill(~finite, 0.0)
        if self.rule.nesterov:  # ApplyMomentum's own option does nothing on CPU.
            old = velocities[0]
            moved, slots = self.rule.update(weight, (old,), gradient, rate, None)
            velocity = ops.select(finite, slots[0], old)
            values = (velocity, *self.layout.unpack(moved))
            return self.each(self.assign, velocities + weights, values)
        count = len(weights)
        gradients = self.layout.unpack(gradient)
        rates = (rate,) * count
        momenta = (momentum,) * count
        return self.each(self.apply_momentum, weights, velocities, rates, gradients, momenta)
