"""One data-parallel training step, the same for every network, optimizer and device."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.distributed.exchange import FusedAllReduce, broadcast, world
from thorflow.distributed.packing import Tensors
from thorflow.models.parameters import overwrite
from thorflow.optim.descent import InnerProduct
from thorflow.optim.optimizer import Optimizer
from thorflow.settings import Execution, Fusion, LossScaleSettings
from thorflow.training.guard import LossScale, Statistics
from thorflow.training.runtime import compiled, prefer_fast_cpu_paths


class TrainStep:
    """Call it with this rank's inputs and labels; it trains and returns the ranks' mean loss.

    It runs two graphs, the gradients and the update, and waits for the device only on steps that
    the optimizer observes. Those use a third graph, which also computes the optimizer's probes.
    `measures` holds the last step's loss and `metric` of the outputs and labels.
    """

    def __init__(
        self,
        network: nn.Cell,
        loss: nn.Cell,
        optimizer: Optimizer,
        *,
        metric: nn.Cell | None = None,
        loss_scale: LossScaleSettings = LossScaleSettings(),
        fusion: Fusion = Fusion(),
        execution: Execution = Execution(),
    ) -> None:
        prefer_fast_cpu_paths()
        self.network, self.optimizer = network.set_train(), optimizer
        self.steps = 0
        self._compiled: set[tuple[bool, tuple[int, ...]]] = set()
        self.loss_scale = LossScale(loss_scale)
        broadcast(list(network.get_parameters()))
        statistics = Statistics(
            [p for p in network.untrainable_params() if p.dtype == ms.float32 and p.ndim == 1]
        )
        scaled = _ScaledLoss(network, loss, metric, self.loss_scale.value)
        exchange = FusedAllReduce([w.shape for w in optimizer.weights], 2 + statistics.size, fusion)
        self._plain, self._probing = (
            compiled(_Gradients(scaled, optimizer, probes, statistics, exchange), execution)
            for probes in ((), optimizer.probes())
        )
        self._update = compiled(_Update(optimizer, statistics, self.loss_scale), execution)

    def __call__(self, inputs: Tensor, labels: Tensor) -> Tensor:
        probing = self.optimizer.wants_probes(self.steps)
        self.optimizer.set_probing(probing)
        try:
            results = (self._probing if probing else self._plain)(inputs, labels)
        finally:
            self.optimizer.set_probing(False)
        loss, self.measures, gradients, observed, finite, before, after = results
        self._compiled.add((probing, inputs.shape))
        if probing and finite.asnumpy():
            self.optimizer.observe(self.steps, observed, read(self.loss_scale.value))
        rate = Tensor(np.float32(self.optimizer.rate(self.steps)))
        self._update(rate, finite, before, after, *self.optimizer.arrange(gradients))
        self.steps += 1
        return loss

    def compiles_next(self, inputs: Tensor) -> bool:
        return (self.optimizer.wants_probes(self.steps), inputs.shape) not in self._compiled

    def state(self) -> dict[str, np.ndarray]:
        """A copy of all that the next step depends on. It is the same on every rank."""
        arrays = {p.name: p.asnumpy() for p in self._parameters()} | self.optimizer.host_state()
        return {name: array.copy() for name, array in arrays.items()} | {
            "steps": np.array(self.steps)
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for parameter in self._parameters():
            overwrite(parameter, state[parameter.name])
        for name, array in self.optimizer.host_state().items():
            array[...] = state[name]
        self.steps = int(state["steps"])

    def _parameters(self) -> list[Parameter]:
        return [
            *self.network.get_parameters(),
            *self.optimizer.state_parameters(),
            *self.loss_scale.get_parameters(),
        ]


def read(scalar: Tensor) -> float:
    """Waits for the device."""
    return float(scalar.asnumpy())


class _ScaledLoss(nn.Cell):
    def __init__(
        self, network: nn.Cell, loss: nn.Cell, metric: nn.Cell | None, scale: Parameter
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.loss, self.metric, self.scale = network, loss, metric, scale

    def construct(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(inputs)
        loss = self.loss(outputs, labels).astype(ms.float32)
        metric = loss if self.metric is None else self.metric(ops.stop_gradient(outputs), labels)
        return loss * self.scale, ops.stack([loss.reshape(()), metric.reshape(())])


class _Gradients(nn.Cell):
    def __init__(
        self,
        scaled: _ScaledLoss,
        optimizer: Optimizer,
        probes: tuple[Parameter, ...],
        statistics: Statistics,
        exchange: FusedAllReduce,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.scaled, self.statistics, self.exchange = scaled, statistics, exchange
        self.count, self.ranks = len(optimizer.weights), world()[1]
        self.variables = ParameterTuple((*optimizer.weights, *probes))
        self.inner_product = InnerProduct(optimizer.tuned)

    def construct(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor | Tensors, ...]:
        before = self.statistics.flat()
        differentiate = ms.value_and_grad(self.scaled, None, self.variables, has_aux=True)
        (_, measures), results = differentiate(inputs, labels)
        extra = ops.concat([measures, self.statistics.flat()])
        gradients, extra = self.exchange(results[: self.count], extra)
        extra = extra / self.ranks
        loss, after = extra[0], extra[2:]
        # A NaN or infinity on any rank is in these sums on all ranks, so they all skip the step.
        finite = ops.isfinite(self.inner_product(gradients, gradients) + loss)
        return loss, extra[:2], gradients, results[self.count :], finite, before, after


class _Update(nn.Cell):
    def __init__(self, optimizer: Optimizer, statistics: Statistics, loss_scale: LossScale) -> None:
        super().__init__(auto_prefix=False)
        self.optimizer, self.statistics, self.loss_scale = optimizer, statistics, loss_scale
        self.ranks = world()[1]

    def construct(
        self, rate: Tensor, finite: Tensor, before: Tensor, after: Tensor, *gradients: Tensor
    ) -> Tensor:
        unscale = 1 / (self.loss_scale.value * self.ranks)
        finite = self.optimizer(gradients, unscale, rate, finite)
        return self.loss_scale(self.statistics(before, after, finite))
