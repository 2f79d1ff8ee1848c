"""One data-parallel training step, the same for every network, optimizer and device."""

import logging
from collections.abc import Callable, Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from thorflow.optim.optimizer import Optimizer
from thorflow.parallel.collectives import LOCAL, FusedAllReduce, broadcast, world
from thorflow.parallel.strategy import Strategy
from thorflow.registry.checkpoints import Checkpoint
from thorflow.settings import Execution, Fusion, LossScaleSettings
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.parameters import overwrite
from thorflow.training import passes
from thorflow.training.guard import LossScale, Statistics
from thorflow.training.runtime import compiled, prefer_fast_cpu_paths

State = dict[str, np.ndarray]

log = logging.getLogger(__name__)


class TrainStep:
    """Call it with this rank's inputs and labels; it trains and returns the ranks' mean loss.

    It runs two graphs, the gradients and the update, and waits for the device only on steps that
    the optimizer observes. Those use a third graph, which also computes the optimizer's probes.
    With several `micro_batches`, a step takes that many calls, and all but the last return None.
    `measures` holds the last step's loss and `metric` of the outputs and labels.
    The gradients of `sparse_parameters`, this rank's own, go to `_apply_sparse_gradients`.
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
        strategy: Strategy | None = None,
        micro_batches: int = 1,
        sparse_parameters: Sequence[Parameter] = (),
    ) -> None:
        prefer_fast_cpu_paths()
        self.network, self.optimizer = network.set_train(), optimizer
        self.strategy, self.micro_batches = strategy or Strategy(), micro_batches
        self.steps = 0
        self.loss_scale = LossScale(loss_scale)
        self._compiled: set[tuple[bool, tuple[int, ...]]] = set()
        self._sparse_names = {parameter.name for parameter in sparse_parameters}
        self._micro_batch = 0
        self._sums: Tensors = ()
        broadcast(self._network_parameters())
        statistics = Statistics(
            [p for p in network.untrainable_params() if p.dtype == ms.float32 and p.ndim == 1]
        )
        ranks = 1 if self.strategy.trains_alone else world()[1]
        variables, exchange = (*optimizer.weights, *sparse_parameters), None
        exchange_dtypes = [
            self.strategy.exchange_dtypes.get(weight.name, "float32")
            for weight in optimizer.weights
        ]
        self._kept = [
            place for place, wire in enumerate(exchange_dtypes) if wire == LOCAL and ranks > 1
        ]
        exchange_dtypes += [LOCAL] * len(sparse_parameters)
        unsent = tuple(place for place, wire in enumerate(exchange_dtypes) if wire == LOCAL)
        if ranks > 1:
            shapes = [variable.shape for variable in variables]
            exchange = FusedAllReduce(
                shapes, exchange_dtypes, passes.EXTRA + statistics.size, fusion
            )
        combine = passes.Combine(
            statistics, exchange, unsent, (ranks, micro_batches), optimizer.tuned
        )
        scaled = passes.ScaledLoss(network, loss, metric, self.loss_scale.value)
        at_once = combine if micro_batches == 1 else None
        self._plain, self._probing = (
            compiled(passes.Gradients(scaled, variables, probes, statistics, at_once), execution)
            for probes in ((), optimizer.probes())
        )
        if micro_batches > 1:
            self._add, self._combine = (
                compiled(passes.Add(), execution),
                compiled(combine, execution),
            )
        update = passes.Update(optimizer, statistics, self.loss_scale, ranks * micro_batches)
        self._update = compiled(update, execution)

    def __call__(self, inputs: Tensor, labels: Tensor, *_: Tensor) -> Tensor | None:
        if self.steps == self._micro_batch == 0:
            self.strategy.start()
        probing = self.optimizer.wants_probes(self.steps)
        self.optimizer.set_probing(probing)
        try:
            before, observed, results = (self._probing if probing else self._plain)(inputs, labels)
        finally:
            self.optimizer.set_probing(False)
        if self.micro_batches > 1:
            if not self._accumulate(before, (*results, *observed)):
                return None
            sums, self._sums, count = self._sums, (), len(results)
            before, results = self._before, self._combine(*sums[:count])
            observed = tuple(total / self.micro_batches for total in sums[count:])
        self._compiled.add((probing, inputs.shape))
        loss, self.measures, finite, after, gradients = results
        self._finish(before, after, finite, list(gradients), observed, inputs.shape[0])
        return loss

    def compiles_next(self, inputs: Tensor) -> bool:
        return (self.optimizer.wants_probes(self.steps), inputs.shape) not in self._compiled

    def weights(self) -> State:
        """All ranks must ask together."""
        return {parameter.name: parameter.asnumpy() for parameter in self._network_parameters()}

    def state(self) -> State:
        """A copy of all that the next step depends on, but for `own_state`."""
        arrays = {p.name: p.asnumpy() for p in self._parameters()} | self._host_state()
        return {name: array.copy() for name, array in arrays.items()} | {
            "steps": np.array(self.steps)
        }

    def restore(self, state: State) -> None:
        for parameter in self._parameters():
            overwrite(parameter, state[parameter.name])
        for name, array in self._host_state().items():
            array[...] = state[name]
        self.steps = int(state["steps"])

    def optimizer_state(self) -> State:
        """What a new run may take over. THOR's inverses are made anew at its first step."""
        state = self.optimizer.state_parameters()
        return {p.name: p.asnumpy() for p in state if not p.name.startswith("thor.")}

    def take(self, values: State) -> None:
        """Some of `weights` and `optimizer_state`."""
        for parameter in self._parameters():
            if parameter.name in values:
                overwrite(parameter, values[parameter.name])

    def has_own_state(self) -> bool:
        """Whether the ranks differ between steps."""
        return world()[1] > 1 and (self.strategy.trains_alone or bool(self.strategy.own_state()))

    def own_state(self) -> State:
        return self.state() if self.strategy.trains_alone else self.strategy.own_state()

    def restore_own(self, state: State) -> None:
        if self.strategy.trains_alone:
            self.restore(state)
        for name, array in self.strategy.own_state().items():
            array[...] = state[name]

    def restore_from_others(
        self, checkpoint: Checkpoint, read_part: Callable[[int], State]
    ) -> None:
        """After `restore`, on another number of ranks than wrote the checkpoint."""
        log.info(
            "On other ranks, residuals start at zero and a block goes on from rank 0's weights"
        )

    def _accumulate(self, before: Tensor, tensors: Tensors) -> bool:
        if self._micro_batch == 0:
            self._before, self._sums = before, tensors
        else:
            self._sums = tuple(self._add(*self._sums, *tensors))
        self._micro_batch = (self._micro_batch + 1) % self.micro_batches
        return self._micro_batch == 0

    def _finish(
        self,
        before: Tensor,
        after: Tensor,
        finite: Tensor,
        gradients: list[Tensor],
        observed: Tensors,
        batch_size: int,
    ) -> None:
        count, rate = len(self.optimizer.weights), self.optimizer.rate(self.steps)
        scale = 0.0
        if (observed or self._kept or self._sparse_names) and finite.asnumpy():
            scale = read(self.loss_scale.value)
            if observed:
                self.optimizer.observe(self.steps, observed, scale, batch_size)
            if self._kept:
                kept = tuple(gradients[place] for place in self._kept)
                sums = self.strategy.complete(self.steps, kept, scale)
                for place, total in zip(self._kept, sums, strict=True):
                    gradients[place] = total
        arranged = self.optimizer.arrange(tuple(gradients[:count]))
        taken = self._update(Tensor(np.float32(rate)), finite, before, after, *arranged)
        if self._sparse_names and taken.asnumpy():
            self._apply_sparse_gradients(gradients[count:], scale, rate)
        self.steps += 1
        self.strategy.after_step(self.steps)

    def _apply_sparse_gradients(
        self, gradients: list[Tensor], loss_scale: float, rate: float
    ) -> None:
        raise NotImplementedError

    def _network_parameters(self) -> list[Parameter]:
        return [p for p in self.network.get_parameters() if p.name not in self._sparse_names]

    def _parameters(self) -> list[Parameter]:
        return [
            *self._network_parameters(),
            *self.optimizer.state_parameters(),
            *self.loss_scale.get_parameters(),
        ]

    def _host_state(self) -> State:
        return self.optimizer.host_state() | self.strategy.shared_state()


def read(scalar: Tensor) -> float:
    """Waits for the device."""
    return float(scalar.asnumpy())
