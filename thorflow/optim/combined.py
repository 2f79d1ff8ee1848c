"""Several optimizers as one, each with its own parameters and rate."""

import itertools
from collections.abc import Sequence

from mindspore import Parameter, Tensor, nn

from thorflow.optim.optimizer import Optimizer
from thorflow.optim.schedules import Schedule
from thorflow.parallel.state import Variable
from thorflow.tensors.flat_buffer import Tensors


class Combined(Optimizer):
    """The first part may observe probes, and refuse a step for all. Each part's rate is its
    multiple of `rate`."""

    def __init__(
        self, parts: Sequence[Optimizer], rate: Schedule, multiples: Sequence[float]
    ) -> None:
        weights = [weight for part in parts for weight in part.weights]
        arranged = [weight for part in parts for weight in part.arrange(part.weights)]
        super().__init__(weights, rate, first=arranged, tuned=parts[0].tuned)
        self.parts = nn.CellList(list(parts), auto_prefix=False)
        self.multiples = tuple(multiples)
        sizes = (len(part.weights) for part in parts)
        self.spans = tuple(itertools.pairwise(itertools.accumulate(sizes, initial=0)))

    def construct(
        self, gradients: Tensors, unscale: Tensor, rate: Tensor, finite: Tensor
    ) -> Tensor:
        for index in range(len(self.spans)):
            start, stop = self.spans[index]
            own_rate = rate * self.multiples[index]
            finite = self.parts[index](gradients[start:stop], unscale, own_rate, finite)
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

    def variables(self) -> list[Variable]:
        return [variable for part in self.parts for variable in part.variables()]

    def momenta(self) -> list[Parameter]:
        return [parameter for part in self.parts for parameter in part.momenta()]
