"""Adam and FTRL for whole parameters. MindSpore's own cells can't skip a step without a branch,
and its FTRL is deprecated."""

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.optim import rules
from thorflow.optim.schedules import Schedule
from thorflow.optim.sgd import Sgd
from thorflow.settings import AdamSettings, FtrlSettings
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import assign


class _Slotted(nn.Cell):
    def __init__(
        self,
        weights: ParameterTuple,
        decays: list[float],
        factors: list[float],
        names: tuple[str, str],
    ) -> None:
        super().__init__(auto_prefix=False)
        self.weights = weights
        self.first, self.second = (weights.clone(name, "zeros") for name in names)
        self.decays = tuple(Tensor(decay, ms.float32) for decay in decays)
        self.factors = tuple(Tensor(factor, ms.float32) for factor in factors)
        self.each = ops.HyperMap()

    def state(self) -> list[Parameter]:
        return [*self.first, *self.second]

    def pushes(self, gradients: Tensors, scale: Tensor, finite: Tensor) -> Tensors:
        return self.each(ops.partial(_push, scale, ~finite), gradients, self.weights, self.decays)


def _push(scale: Tensor, skip: Tensor, gradient: Tensor, weight: Tensor, decay: Tensor) -> Tensor:
    return (gradient * scale + weight * decay).masked_fill(skip, 0.0)


class _AdamDescent(_Slotted):
    def __init__(self, settings: AdamSettings, *shared: Any) -> None:
        super().__init__(*shared, ("adam_first", "adam_second"))  # type: ignore[call-arg]
        self.betas = Tensor([settings.first_decay, settings.second_decay], ms.float32)
        self.epsilon = Tensor(settings.epsilon, ms.float32)
        name = f"adam_powers.{self.weights[0].name}"
        self.powers = Parameter(np.ones(2, np.float32), name, requires_grad=False)
        self.adam = ops.Adam()

    def state(self) -> list[Parameter]:
        return [*super().state(), self.powers]

    def construct(self, gradients: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Tensor:
        run, powers = finite.to(ms.float32), self.powers * self.betas
        betas = self.betas * run + (1 - run)
        assign(self.powers, self.powers * betas)
        step = ops.partial(self._step, (powers[0], powers[1]), (betas[0], betas[1]), rate * run)
        pushes = self.pushes(gradients, scale, finite)
        self.each(step, self.weights, self.first, self.second, pushes, self.factors)
        return finite

    def _step(
        self,
        powers: Tensors,
        betas: Tensors,
        rate: Tensor,
        w: Tensor,
        m: Tensor,
        v: Tensor,
        push: Tensor,
        factor: Tensor,
    ) -> Tensor:
        return self.adam(w, m, v, *powers, rate * factor, *betas, self.epsilon, push)[0]


class _FtrlDescent(_Slotted):
    def __init__(self, settings: FtrlSettings, *shared: Any) -> None:
        super().__init__(*shared, ("ftrl_squares", "ftrl_linear"))  # type: ignore[call-arg]
        self.l1, self.l2 = settings.l1, settings.l2
        for squares in self.first:
            overwrite(squares, np.full(squares.shape, settings.initial_accumulator, np.float32))

    def construct(self, gradients: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Tensor:
        step = ops.partial(self._step, rate, finite.to(ms.float32))
        pushes = self.pushes(gradients, scale, finite)
        self.each(step, self.weights, self.first, self.second, pushes, self.factors)
        return finite

    def _step(
        self,
        rate: Tensor,
        run: Tensor,
        w: Tensor,
        n: Tensor,
        z: Tensor,
        push: Tensor,
        factor: Tensor,
    ) -> Tensor:
        weights, squares, linear = rules.ftrl((w, n, z), push, rate * factor, self.l1, self.l2)
        assign(n, squares)
        assign(z, linear)
        return assign(w, weights * run + w * (1 - run))


class Adaptive(Sgd):
    """Adam or FTRL, by the kind of `settings`. Weight decay is added to the gradient."""

    def __init__(
        self,
        network: nn.Cell,
        rate: float | Schedule,
        settings: AdamSettings | FtrlSettings,
        **shared: Any,
    ) -> None:
        self.__dict__["settings"] = settings  # A cell takes no attribute before its own start.
        super().__init__(network, rate, **shared)

    def _descent(
        self, weights: ParameterTuple, decays: list[float], factors: list[float], momentum: Any
    ) -> nn.Cell:
        kind = _AdamDescent if isinstance(self.settings, AdamSettings) else _FtrlDescent
        return kind(self.settings, weights, decays, factors)

    def momenta(self) -> list[Parameter]:
        return list(self.descent.first) if isinstance(self.settings, AdamSettings) else []
