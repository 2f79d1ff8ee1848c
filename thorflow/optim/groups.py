"""Several optimizers as one, each with its own parameters and rate."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn

from thorflow.optim.optimizer import Optimizer, matching
from thorflow.optim.schedules import Schedule
from thorflow.settings import OptimizerName
from thorflow.tensors.flat_buffer import Tensors


def route(
    names: Sequence[str], routes: Mapping[str, OptimizerName], rest: OptimizerName
) -> dict[str, OptimizerName]:
    chosen: dict[str, OptimizerName] = {}
    for pattern, optimizer in routes.items():
        chosen = dict.fromkeys(matching(names, [pattern], "routes"), optimizer) | chosen
    return {name: chosen.get(name, rest) for name in names}


class Groups(Optimizer):
    """The first part may observe probes, and refuse a step for all. Each part's rate is its
    multiple of `rate`."""

    def __init__(
        self, parts: Sequence[Optimizer], rate: Schedule, multiples: Sequence[float]
    ) -> None:
        nn.Cell.__init__(self, auto_prefix=False)
        self.parts, self.rate, self.multiples = (
            nn.CellList(list(parts), auto_prefix=False),
            rate,
            tuple(multiples),
        )
        self.weights = ParameterTuple(weight for part in parts for weight in part.weights)
        sizes = (len(part.weights) for part in parts)
        self.spans = tuple(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        self.order = tuple(
            start + place
            for part, (start, _) in zip(parts, self.spans, strict=True)
            for place in part.order
        )
        self.tuned = parts[0].tuned

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        for index in range(len(self.spans)):
            start, stop = self.spans[index]
            own = rate * self.multiples[index]
            finite = self.parts[index](gradients[start:stop], unscale, own, finite)
        return finite

    def probes(self) -> tuple[Parameter, ...]:
        return self.parts[0].probes()

    def wants_probes(self, step: int) -> bool:
        return self.parts[0].wants_probes(step)

    def set_probing(self, active: bool) -> None:
        self.parts[0].set_probing(active)

    def observe(self, step: int, observations: Tensors, loss_scale: float, batch_size: int) -> None:
        self.parts[0].observe(step, observations, loss_scale, batch_size)

    @property
    def refreshes(self) -> int:
        return self.parts[0].refreshes

    def state_parameters(self) -> list[Parameter]:
        return [parameter for part in self.parts for parameter in part.state_parameters()]

    def momenta(self) -> list[Parameter]:
        return [parameter for part in self.parts for parameter in part.momenta()]

    def host_state(self) -> dict[str, np.ndarray]:
        return {name: array for part in self.parts for name, array in part.host_state().items()}
