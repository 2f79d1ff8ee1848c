"""Block momentum (Chen and Huo, 2016): ranks train alone, and merge their progress by blocks."""

from collections.abc import Sequence

import numpy as np
from mindspore import Parameter

from thorflow.parallel.collectives import sum_arrays, world
from thorflow.parallel.state import Variable, array_variables
from thorflow.parallel.strategy import Strategy
from thorflow.settings import ExchangeSettings
from thorflow.tensors.parameters import overwrite


class BlockMomentum(Strategy):
    """The run's last step ends a block too. Statistics, such as batch norm's, are averaged."""

    trains_alone = True

    def __init__(
        self,
        parameters: Sequence[Parameter],
        momenta: Sequence[Parameter],
        settings: ExchangeSettings,
        block_steps: int,
        total_steps: int,
    ) -> None:
        super().__init__()
        self._weights = [p for p in parameters if p.requires_grad]
        self._statistics = [p for p in parameters if not p.requires_grad]
        self._momenta = momenta if settings.reset_momentum else ()
        self._settings = settings
        self._block_steps = block_steps
        self._total_steps = total_steps
        self._previous = [np.zeros(weight.shape, np.float32) for weight in self._weights]
        self._velocities = [np.zeros(weight.shape, np.float32) for weight in self._weights]

    def start(self) -> None:
        for previous, weight in zip(self._previous, self._weights, strict=True):
            previous[...] = weight.asnumpy()

    def after_step(self, steps: int) -> None:
        if steps % self._block_steps and steps != self._total_steps:
            return
        settings = self._settings
        ranks = world()[1]
        count = len(self._weights)
        eta = 1 - 1 / ranks if settings.block_momentum is None else settings.block_momentum
        deltas = [p - w.asnumpy() for p, w in zip(self._previous, self._weights, strict=True)]
        sums = sum_arrays([*deltas, *(each.asnumpy() for each in self._statistics)])
        for weight, previous, velocity, delta in zip(
            self._weights, self._previous, self._velocities, sums[:count], strict=True
        ):
            velocity[...] = eta * velocity + (1 - eta) * settings.block_rate * delta
            previous -= (1 + eta if settings.block_nesterov else 1) * velocity
            overwrite(weight, previous)
        for statistic, total in zip(self._statistics, sums[count:], strict=True):
            overwrite(statistic, total / np.float32(ranks))
        for momentum in self._momenta:
            overwrite(momentum, np.zeros(momentum.shape, np.float32))

    def variables(self) -> list[Variable]:
        names = [weight.name for weight in self._weights]
        arrays = {}
        for name, previous, velocity in zip(names, self._previous, self._velocities, strict=True):
            arrays[f"block.previous.{name}"] = previous
            arrays[f"block.velocity.{name}"] = velocity
        return array_variables(arrays)
