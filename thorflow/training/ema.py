"""An exponential moving average (EMA) of a network's weights."""

import mindspore as ms
import numpy as np
from mindspore import ParameterTuple, Tensor, nn, ops

from thorflow.parallel.state import Role, State, Variable, parameter_variables
from thorflow.settings import Execution
from thorflow.settings.optimizer import EmaSettings
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import assign
from thorflow.training.parts import StepPart
from thorflow.training.runtime import compiled


class AveragedWeights(StepPart):
    """average ← decay·average + (1 − decay)·weight, after each step that is not skipped.

    Running statistics are averaged too, so that they fit the averaged weights. With `warmup`, the
    decay at step t, from 0, is at most (1 + t)/(10 + t), so the first weights are soon forgotten.
    """

    def __init__(self, network: nn.Cell, settings: EmaSettings, execution: Execution) -> None:
        self._decay = settings.decay or 0.0
        self._warmup = settings.warmup
        self._cell = _Averaging(network)
        self._update = compiled(self._cell, execution)

    def start(self) -> None:
        for average, weight in zip(self._cell.averages, self._cell.weights, strict=True):
            overwrite(average, weight.asnumpy())

    def after_update(self, steps: int, taken: Tensor) -> None:
        decay = min(self._decay, (1 + steps) / (10 + steps)) if self._warmup else self._decay
        self._update(Tensor(np.float32(1 - decay)), taken)

    def weights(self) -> State:
        pairs = zip(self._cell.weights, self._cell.averages, strict=True)
        return {weight.name: average.asnumpy() for weight, average in pairs}

    def variables(self) -> list[Variable]:
        return parameter_variables(self._cell.averages, Role.PROGRESS)


class _Averaging(nn.Cell):
    """A graph of its own: MindSpore can't see that a tuned kernel changes the weights, and might
    read them too early."""

    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        # Frozen weights are among them, and stay exactly as they are.
        self.weights = ParameterTuple(p for p in network.get_parameters() if p.dtype == ms.float32)
        self.averages = self.weights.clone("average", "zeros")
        self.each = ops.HyperMap()

    def construct(self, share: Tensor, taken: Tensor) -> Tensor:
        self.each(ops.partial(_move, share * taken.to(ms.float32)), self.averages, self.weights)
        return taken


def _move(share: Tensor, average: Tensor, weight: Tensor) -> Tensor:
    return assign(average, average + (weight - average) * share)
