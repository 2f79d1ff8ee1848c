"""The graphs of a step. Tensors cross between them one by one: a tuple would be a constant."""

import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.optim.descent import InnerProduct
from thorflow.optim.optimizer import Optimizer
from thorflow.tensors.flat_buffer import Tensors
from thorflow.training.forward import Forward
from thorflow.training.guard import LossScale, Statistics


class Combine(nn.Cell):
    """From this rank's scalars and gradients to those of all ranks, and whether they are finite.

    One vector of extras travels with the gradients: the scalars, the squared norm of the gradients
    that stay on this rank (those at `local_places`), and the running statistics.
    """

    def __init__(
        self,
        statistics: Statistics,
        exchange: nn.Cell | None,
        local_places: tuple[int, ...],
        ranks: int,
        micro_batches: int,
        tuned: bool,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.statistics = statistics
        self.exchange = exchange
        self.local_places = local_places
        self.ranks = ranks
        self.micro_batches = micro_batches
        self.inner_product = InnerProduct(tuned)
        self.zero = Tensor(0, ms.float32)

    @staticmethod
    def extras_size(scalars: int, statistics: Statistics) -> int:
        return scalars + 1 + int(statistics.size)

    def construct(self, scalars: Tensor, *gradients: Tensor) -> tuple[Tensor | Tensors, ...]:
        local = tuple([gradients[place] for place in self.local_places])
        local_norm = self.inner_product(local, local) if local else self.zero
        if self.micro_batches > 1:
            scalars = scalars / self.micro_batches
        extras = ops.concat([scalars, local_norm.reshape(1), self.statistics.flat()])
        if self.exchange is not None:
            gradients, extras = self.exchange(gradients, extras)
        means = extras / self.ranks
        count = scalars.shape[0]
        loss = means[0]
        scalars = means[:count]
        local_norm = means[count]
        statistics = means[count + 1 :]
        # A NaN or infinity on any rank is in these sums on all ranks, so they all skip the step.
        finite = ops.isfinite(self.inner_product(gradients, gradients) + loss + local_norm)
        return loss, scalars, finite, statistics, gradients


class Gradients(nn.Cell):
    """The statistics before the pass, the probes' gradients, and the scalars and other gradients.

    With `combine` in the same graph, a buffer can travel while the backward pass goes on.
    """

    def __init__(
        self,
        forward: Forward,
        weights: tuple[Parameter, ...],
        probes: tuple[Parameter, ...],
        statistics: Statistics,
        combine: Combine | None,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.forward = forward
        self.statistics = statistics
        self.combine = combine
        self.weight_count = len(weights)
        self.differentiated = ParameterTuple((*weights, *probes))

    def construct(self, *batch: Tensor) -> tuple[Tensor | Tensors, ...]:
        old_statistics = self.statistics.flat()
        differentiate = ms.value_and_grad(self.forward, None, self.differentiated, has_aux=True)
        (_, scalars), gradients = differentiate(batch)
        observations = gradients[self.weight_count :]
        results = (scalars, *gradients[: self.weight_count])
        if self.combine is not None:
            results = self.combine(*results)
        return old_statistics, observations, results


class Add(nn.Cell):
    """The first half of its arguments to the second."""

    def __init__(self) -> None:
        super().__init__()
        self.each = ops.HyperMap()
        self.add = ops.Add()

    def construct(self, *tensors: Tensor) -> Tensors:
        half = len(tensors) // 2
        return self.each(self.add, tensors[:half], tensors[half:])


class Update(nn.Cell):
    """Its gradients are sums over `summands` micro-batches, of all ranks. Says if it stepped."""

    def __init__(
        self,
        optimizer: Optimizer,
        statistics: Statistics,
        loss_scale: LossScale,
        summands: int,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.optimizer = optimizer
        self.statistics = statistics
        self.loss_scale = loss_scale
        self.summands = summands

    def construct(
        self,
        rate: Tensor,
        finite: Tensor,
        old_statistics: Tensor,
        new_statistics: Tensor,
        *gradients: Tensor,
    ) -> Tensor:
        unscale = 1 / (self.loss_scale.value * self.summands)
        taken = self.optimizer(gradients, unscale, rate, finite)
        return self.loss_scale(self.statistics(old_statistics, new_statistics, taken))
