"""An exponential moving average (EMA) of a network's weights."""

import mindspore as ms
from mindspore import ParameterTuple, Tensor, nn, ops

from thorflow.parallel.state import Role, State, Variable, parameter_variables
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import assign


class AveragedWeights(nn.Cell):
    """average ← decay·average + (1 − decay)·weight, after each step that is not skipped.

    Running statistics are averaged too, so that they fit the averaged weights. With `warmup`, the
    decay at step t, from 0, is at most (1 + t)/(10 + t), so the first weights are soon forgotten.
    """

    def __init__(self, network: nn.Cell, decay: float, warmup: bool = True) -> None:
        super().__init__(auto_prefix=False)
        self.decay = decay
        self.warmup = warmup
        # Frozen weights are among them, and stay exactly as they are.
        self.weights = ParameterTuple(p for p in network.get_parameters() if p.dtype == ms.float32)
        self.averages = self.weights.clone("average", "zeros")
        self.each = ops.HyperMap()

    def start(self) -> None:
        """Called before the first step of a run, when its first weights are in place."""
        for average, weight in zip(self.averages, self.weights, strict=True):
            overwrite(average, weight.asnumpy())

    def share(self, step: int) -> float:
        """Of the new weights in the average."""
        return 1 - (min(self.decay, (1 + step) / (10 + step)) if self.warmup else self.decay)

    def construct(self, share: Tensor, taken: Tensor) -> Tensor:
        """A graph of its own: MindSpore can't see that a tuned kernel changes the weights, and
        might read them too early."""
        move = ops.partial(_move, share * taken.to(ms.float32))
        self.each(move, self.averages, self.weights)
        return taken

    def by_weight_name(self) -> State:
        pairs = zip(self.weights, self.averages, strict=True)
        return {weight.name: average.asnumpy() for weight, average in pairs}

    def variables(self) -> list[Variable]:
        return parameter_variables(self.averages, Role.PROGRESS)


def _move(share: Tensor, average: Tensor, weight: Tensor) -> Tensor:
    return assign(average, average + (weight - average) * share)
