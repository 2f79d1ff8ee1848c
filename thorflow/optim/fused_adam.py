"""The `Adam` rule by MindSpore's operator, which takes one pass over a weight."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, ops

from thorflow.optim.chain import Group, Passed
from thorflow.optim.rule_optimizer import RuleDescent
from thorflow.optim.rules import Adam
from thorflow.parallel.state import Role, Variable, parameter_variables
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import assign


class FusedAdam(RuleDescent):
    """MindSpore's `nn.Adam` can't skip a step without a branch. Here a skipped step has a gradient
    and a rate of 0 and betas of 1, which change nothing."""

    def __init__(self, rule: Adam) -> None:
        super().__init__(rule)
        self.betas = Tensor([rule.beta1, rule.beta2], ms.float32)
        self.epsilon = Tensor(rule.epsilon, ms.float32)
        self.adam = ops.Adam()

    def init(self, group: Group) -> Group:
        self.beta_powers = Parameter(np.ones(2, np.float32), f"adam_powers.{group.weights[0].name}")
        return super().init(group)

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        taken = finite.to(ms.float32)
        powers = self.beta_powers * self.betas
        betas = self.betas * taken + (1 - taken)
        assign(self.beta_powers, self.beta_powers * betas)
        update = ops.partial(
            self._fused_update,
            (powers[0], powers[1]),
            (betas[0], betas[1]),
            scale,
            rate * taken,
            ~finite,
        )
        first, second = self.by_slot()
        self.each(update, self.weights, directions, self.decays, self.factors, first, second)
        return (), scale, finite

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
