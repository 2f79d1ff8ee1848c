"""Applies an update rule to dense parameters, inside the step's graph."""

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.optim.chain import Chain, Group, Link, Passed
from thorflow.optim.rules import Rule
from thorflow.optim.schedules import Schedule
from thorflow.parallel.state import Role, Variable, parameter_variables
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import assign


class RuleOptimizer(Chain):
    """A chain of just that rule. The keywords are those of `Chain`."""

    def __init__(self, network: nn.Cell, rate: float | Schedule, rule: Rule, **chain: Any) -> None:
        super().__init__(network, rate, [RuleDescent(rule)], **chain)


class RuleDescent(Link):
    """It keeps the rule's slots, and leaves all as it was on a step that is not finite."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self.rule = rule
        self.each = ops.HyperMap()

    def init(self, group: Group) -> Group:
        self.weights = ParameterTuple(group.weights)
        self.decays = tuple(group.decays())
        self.factors = tuple(Tensor(factor, ms.float32) for factor in group.rate_factors())
        self.slots = ParameterTuple(
            Parameter(np.full(weight.shape, initial, np.float32), f"{slot}.{weight.name}")
            for slot, initial in self.rule.slots.items()
            for weight in self.weights
        )
        self.slot_starts = tuple(range(0, len(self.slots), len(self.weights)))
        # Named after a weight, since one network may have several optimizers.
        self.steps_taken = Parameter(Tensor(0, ms.int32), f"{self.weights[0].name}.steps_taken")
        return group._replace(weights=())

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        step = (self.steps_taken + 1).to(ms.float32)
        assign(self.steps_taken, self.steps_taken + finite.to(ms.int32))
        update = ops.partial(self._update, scale, rate, step, finite)
        self.each(update, self.weights, directions, self.decays, self.factors, *self.by_slot())
        return (), scale, finite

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
