"""The `Adam` rule by MindSpore's operator, which takes one pass over a weight."""

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.optim.rule_optimizer import RuleOptimizer
from thorflow.optim.rules import Adam
from thorflow.optim.schedules import Schedule
from thorflow.parallel.state import Role, Variable, parameter_variables
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import assign


class FusedAdam(RuleOptimizer):
    """MindSpore's `nn.Adam` can't skip a step without a branch. Here a skipped step has a gradient
    and a rate of 0 and betas of 1, which change nothing."""

    def __init__(self, network: nn.Cell, rate: float | Schedule, rule: Adam, **shared: Any) -> None:
        super().__init__(network, rate, rule, **shared)
        self.betas = Tensor([rule.beta1, rule.beta2], ms.float32)
        self.epsilon = Tensor(rule.epsilon, ms.float32)
        self.beta_powers = Parameter(np.ones(2, np.float32), f"adam_powers.{self.weights[0].name}")
        self.adam = ops.Adam()

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        taken = finite.to(ms.float32)
        powers = self.beta_powers * self.betas
        betas = self.betas * taken + (1 - taken)
        assign(self.beta_powers, self.beta_powers * betas)
        update = ops.partial(
            self._fused_update,
            (powers[0], powers[1]),
            (betas[0], betas[1]),
            unscale,
            rate * taken,
            ~finite,
        )
        first, second = self.by_slot()
        self.each(update, self.weights, gradients, self.decays, self.factors, first, second)
        return finite

    def variables(self) -> list[Variable]:
        return parameter_variables([*self.slots, self.beta_powers], Role.OPTIMIZER)

    def _fused_update(
        self,
        powers: Tensors,
        betas: Tensors,
        unscale: Tensor,
        rate: Tensor,
        skip: Tensor,
        weight: Tensor,
        gradient: Tensor,
        decay: float,
        factor: Tensor,
        first: Tensor,
        second: Tensor,
    ) -> Tensor:
        gradient = gradient * unscale
        if decay:
            gradient = gradient + weight * decay
        gradient = gradient.masked_fill(skip, 0.0)
        rate = rate * factor
        return self.adam(weight, first, second, *powers, rate, *betas, self.epsilon, gradient)[0]
