"""The graphs of a step. Tensors cross between them one by one: a tuple would be a constant."""

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.optim.descent import InnerProduct
from thorflow.optim.optimizer import Optimizer
from thorflow.parallel.collectives import FusedAllReduce
from thorflow.tensors.flat_buffer import Tensors
from thorflow.training.guard import LossScale, Statistics

EXTRA = 3
"""The loss, the metric and a check travel with the statistics."""


class ScaledLoss(nn.Cell):
    def __init__(
        self, network: nn.Cell, loss: nn.Cell, metric: nn.Cell | None, scale: Parameter
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.loss, self.metric, self.scale = network, loss, metric, scale

    def construct(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(inputs)
        loss = self.loss(outputs, labels).to(ms.float32)
        metric = loss if self.metric is None else self.metric(ops.stop_gradient(outputs), labels)
        return loss * self.scale, ops.stack([loss.reshape(()), metric.reshape(())])


class Combine(nn.Cell):
    """From this rank's measures and gradients to the ranks' mean and sums, and a verdict."""

    def __init__(
        self,
        statistics: Statistics,
        exchange: FusedAllReduce | None,
        unsent: tuple[int, ...],
        shares: tuple[int, int],
        tuned: bool,
    ) -> None:
        """`unsent` are the places of the gradients that stay on this rank, and `shares` the numbers
        of ranks and of micro_batches in a step."""
        super().__init__(auto_prefix=False)
        self.statistics, self.exchange, self.unsent = statistics, exchange, unsent
        self.ranks, self.micro_batches = shares
        self.inner_product = InnerProduct(tuned)

    def construct(self, measures: Tensor, *gradients: Tensor) -> tuple[Tensor | Tensors, ...]:
        own = tuple([gradients[place] for place in self.unsent])
        check = self.inner_product(own, own) if own else measures[0]
        extra = ops.concat(
            [measures / self.micro_batches, check.reshape(1), self.statistics.flat()]
        )
        if self.exchange is not None:
            gradients, extra = self.exchange(gradients, extra)
        extra = extra / self.ranks
        # A NaN or infinity on any rank is in these sums on all ranks, so they all skip the step.
        finite = ops.isfinite(self.inner_product(gradients, gradients) + extra[0] + extra[2])
        return extra[0], extra[:2], finite, extra[EXTRA:], gradients


class Gradients(nn.Cell):
    """With `combine` in the same graph, a buffer can travel while the backward pass goes on."""

    def __init__(
        self,
        scaled: ScaledLoss,
        variables: tuple[Parameter, ...],
        probes: tuple[Parameter, ...],
        statistics: Statistics,
        combine: Combine | None,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.scaled, self.statistics, self.combine = scaled, statistics, combine
        self.count, self.variables = len(variables), ParameterTuple((*variables, *probes))

    def construct(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor | Tensors, ...]:
        before = self.statistics.flat()
        differentiate = ms.value_and_grad(self.scaled, None, self.variables, has_aux=True)
        (_, measures), results = differentiate(inputs, labels)
        own = (measures, *results[: self.count])
        return before, results[self.count :], own if self.combine is None else self.combine(*own)


class Add(nn.Cell):
    """The first half of its arguments to the second."""

    def __init__(self) -> None:
        super().__init__()
        self.each, self.add = ops.HyperMap(), ops.Add()

    def construct(self, *tensors: Tensor) -> Tensors:
        half = len(tensors) // 2
        return self.each(self.add, tensors[:half], tensors[half:])


class Update(nn.Cell):
    def __init__(
        self, optimizer: Optimizer, statistics: Statistics, loss_scale: LossScale, summands: int
    ) -> None:
        super().__init__(auto_prefix=False)
        self.optimizer, self.statistics, self.loss_scale = optimizer, statistics, loss_scale
        self.summands = summands

    def construct(
        self, rate: Tensor, finite: Tensor, before: Tensor, after: Tensor, *gradients: Tensor
    ) -> Tensor:
        unscale = 1 / (self.loss_scale.value * self.summands)
        finite = self.optimizer(gradients, unscale, rate, finite)
        return self.loss_scale(self.statistics(before, after, finite))
