"""Applies an update rule to dense parameters, inside the step's graph."""

from collections.abc import Collection, Mapping, Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.optim.groups import weight_options
from thorflow.optim.optimizer import Optimizer, trainable
from thorflow.optim.rules import Rule
from thorflow.optim.schedules import Schedule
from thorflow.parallel.state import Role, Variable, parameter_variables
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import assign


class RuleOptimizer(Optimizer):
    """It keeps the rule's slots, and leaves all as it was on a step that is not finite.

    The keywords mean what they do for `Sgd`.
    """

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        rule: Rule,
        *,
        weight_decay: float = 0.0,
        no_decay: Sequence[str] = (),
        rate_factors: Mapping[str, float] | None = None,
        tuned: bool = True,
        only: Collection[str] | None = None,
    ) -> None:
        super().__init__(trainable(network, only), rate, tuned=tuned)
        self.rule = rule
        options = weight_options(network, weight_decay, no_decay, rate_factors)
        self.decays = tuple(float(options[w.name].decay) for w in self.weights)
        self.factors = tuple(Tensor(options[w.name].rate_factor, ms.float32) for w in self.weights)
        self.slots = ParameterTuple(
            Parameter(np.full(weight.shape, initial, np.float32), f"{slot}.{weight.name}")
            for slot, initial in rule.slots.items()
            for weight in self.weights
        )
        self.slot_starts = tuple(range(0, len(self.slots), len(self.weights)))
        # Named after a weight, since one network may have several optimizers.
        self.steps_taken = Parameter(Tensor(0, ms.int32), f"{self.weights[0].name}.steps_taken")
        self.each = ops.HyperMap()

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        step = (self.steps_taken + 1).to(ms.float32)
        assign(self.steps_taken, self.steps_taken + finite.to(ms.int32))
        update = ops.partial(self._update, unscale, rate, step, finite)
        self.each(update, self.weights, gradients, self.decays, self.factors, *self.by_slot())
        return finite

    def by_slot(self) -> list[Tensors]:
        """For each of the rule's slots, its parameters in the order of the weights."""
        return [self.slots[start : start + len(self.weights)] for start in self.slot_starts]

    def variables(self) -> list[Variable]:
        counters = [self.steps_taken] if self.rule.counts_steps else []
        return parameter_variables([*self.slots, *counters], Role.OPTIMIZER)

    def momenta(self) -> list[Parameter]:
        slots = dict(zip(self.rule.slots, self.by_slot(), strict=True))
        return [parameter for name in self.rule.momentum_slots for parameter in slots[name]]

    def _update(
        self,
        unscale: Tensor,
        rate: Tensor,
        step: Tensor,
        finite: Tensor,
        parameter: Tensor,
        gradient: Tensor,
        decay: float,
        factor: Tensor,
        *slots: Tensor,
    ) -> Tensor:
        weight = parameter
        gradient = gradient * unscale
        rate = rate * factor
        if decay:
            weight, gradient = self.rule.decay(weight, gradient, rate, decay)
        weight, new_slots = self.rule.update(weight, slots, gradient, rate, step)
        for index in range(len(slots)):
            assign(slots[index], ops.select(finite, new_slots[index], slots[index]))
        return assign(parameter, ops.select(finite, weight, parameter))
