"""One data-parallel training step, the same for every network, optimizer and device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from thorflow.optim.ema import AveragedWeights
from thorflow.optim.optimizer import Optimizer
from thorflow.parallel.collectives import LOCAL, FusedAllReduce, broadcast, world
from thorflow.parallel.state import Placement, Role, Stateful, Variable, parameter_variables
from thorflow.parallel.state import State as State
from thorflow.parallel.strategy import Strategy
from thorflow.settings import Execution, Fusion, LossScaleSettings
from thorflow.tensors.flat_buffer import Tensors
from thorflow.training import passes
from thorflow.training.forward import Forward
from thorflow.training.guard import LossScale, OwnStatistics, Statistics
from thorflow.training.runtime import compiled, prefer_fast_cpu_paths
from thorflow.training.shared_memory import SharedAllReduce, ranks_share_a_machine


class _Combined(NamedTuple):
    """What `passes.Combine` returns: means over all ranks, and the gradients' sums."""

    loss: Tensor
    scalars: Tensor
    finite: Tensor
    statistics: Tensor
    gradients: Tensors


class TrainStep:
    """Call it with the tensors of this rank's batch; it trains and returns the ranks' mean loss.

    `Forward` says where each tensor goes. `scalars` then holds a value for each of `scalar_names`.
    With several `micro_batches`, a step takes that many calls, and all but the last return None.
    The gradients of `sparse_parameters`, this rank's own, go to `_apply_sparse_gradients`.

    It runs two graphs, the gradients and the update, and waits for the device only on steps that
    the optimizer observes. Those use a third graph, which also computes the optimizer's probes.
    """

    def __init__(
        self,
        network: nn.Cell,
        loss: nn.Cell,
        optimizer: Optimizer,
        *,
        metric: nn.Cell | None = None,
        network_inputs: int = 1,
        loss_scale: LossScaleSettings = LossScaleSettings(),
        clip: nn.Cell | None = None,
        average: AveragedWeights | None = None,
        fusion: Fusion = Fusion(),
        execution: Execution = Execution(),
        strategy: Strategy | None = None,
        micro_batches: int = 1,
        sparse_parameters: Sequence[Parameter] = (),
        share_statistics: bool = True,
        shared_memory: bool = True,
    ) -> None:
        prefer_fast_cpu_paths()
        self.network = network.set_train()
        self.optimizer = optimizer
        self.strategy = strategy or Strategy()
        self.loss_scale = LossScale(loss_scale)
        self.average = average
        self.micro_batches = micro_batches
        self.steps = 0
        self._sparse_parameters = tuple(sparse_parameters)
        self._compiled: set[object] = set()
        self._micro_batch = 0
        self._sums: Tensors = ()
        broadcast(self._network_parameters())

        forward = Forward(network, loss, metric, network_inputs, self.loss_scale.value)
        self.scalar_names = forward.scalar_names
        running = [p for p in network.untrainable_params() if p.dtype == ms.float32 and p.ndim == 1]
        # An average of the weights takes in the statistics of every step, so those must be sound.
        stay = bool(running) and not share_statistics and average is None
        self._own_statistics = OwnStatistics(running) if stay else None
        statistics = Statistics([] if stay else running)
        ranks = 1 if self.strategy.trains_alone else world()[1]
        weights = (*optimizer.weights, *sparse_parameters)
        dtypes = [self.strategy.exchange_dtypes.get(w.name, "float32") for w in optimizer.weights]
        self._summed_by_strategy = _local_places(dtypes) if ranks > 1 else ()
        dtypes += [LOCAL] * len(sparse_parameters)
        exchange: nn.Cell | None = None
        if ranks > 1:
            extras = passes.Combine.extras_size(len(self.scalar_names), statistics)
            exchange = FusedAllReduce([weight.shape for weight in weights], dtypes, extras, fusion)
            can_share = optimizer.tuned and set(dtypes) == {"float32"} and ranks_share_a_machine()
            if shared_memory and can_share:
                exchange = SharedAllReduce(len(weights))
        combine = passes.Combine(
            statistics, exchange, _local_places(dtypes), ranks, micro_batches, optimizer.tuned
        )
        at_once = combine if micro_batches == 1 else None
        plain = passes.Gradients(forward, weights, (), statistics, at_once)
        probing = passes.Gradients(forward, weights, optimizer.probes(), statistics, at_once)
        update = passes.Update(optimizer, statistics, self.loss_scale, ranks * micro_batches, clip)
        self._plain = compiled(plain, execution)
        self._probing = compiled(probing, execution)
        self._update = compiled(update, execution)
        if micro_batches > 1:
            self._add = compiled(passes.Add(), execution)
            self._combine = compiled(combine, execution)
        if average is not None:
            self._update_average = compiled(average, execution)

    def __call__(self, *batch: Tensor) -> Tensor | None:
        if self.steps == self._micro_batch == 0:
            self._start()
        if self._own_statistics and self._micro_batch == 0:
            self._own_statistics.before_step(self.steps)
        probing = self.optimizer.wants_probes(self.steps)
        old_statistics, observations, results = (
            self._probe(batch) if probing else self._plain(*batch)
        )
        if self._micro_batch == 0:
            self._old_statistics = old_statistics
        if self.micro_batches > 1:
            sums = self._accumulate((*results, *observations))
            if sums is None:
                return None
            observations = tuple(total / self.micro_batches for total in sums[len(results) :])
            results = self._combine(*sums[: len(results)])
        self._compiled.add(_graph_key(probing, batch))
        combined = _Combined(*results)
        self.scalars = combined.scalars
        self._finish(combined, observations, batch_size=batch[0].shape[0])
        return combined.loss

    def compiles_next(self, *batch: Tensor) -> bool:
        return _graph_key(self.optimizer.wants_probes(self.steps), batch) not in self._compiled

    def variables(self) -> list[Variable]:
        """All that the next step depends on, but for `steps`."""
        parts: list[Stateful] = [self.optimizer, self.loss_scale, self.strategy]
        if self.average is not None:
            parts.append(self.average)
        if self._own_statistics:
            parts.append(self._own_statistics)
        weights = parameter_variables(self._network_parameters(), Role.WEIGHT)
        return weights + [variable for part in parts for variable in part.variables()]

    def weights(self) -> State:
        """The model to evaluate and publish, so the average if there is one. All ranks must ask."""
        weights = self._whole(Role.WEIGHT)
        if self._own_statistics:
            weights |= self._own_statistics.of_first_rank()
        if self.average is not None and self.steps:
            weights |= self.average.by_weight_name()
        return weights

    def optimizer_state(self) -> State:
        """What a new run may take over. All ranks must ask together."""
        return self._whole(Role.OPTIMIZER)

    def take(self, values: State) -> None:
        """Some of `weights` and `optimizer_state`, before the first step."""
        for variable in self.variables():
            if variable.name in values:
                variable.write_whole(values[variable.name])

    def state(self) -> State:
        """A copy of the variables that the ranks share."""
        shared = {v.name: v.read().copy() for v in self.variables() if v.is_shared}
        return shared | {"steps": np.array(self.steps)}

    def restore(self, state: State) -> None:
        for variable in self.variables():
            if variable.name not in state and variable.if_absent is not None:
                variable.write(variable.if_absent)
            # The others are in a checkpoint's parts, unless a single rank wrote it.
            elif variable.placement is Placement.REPLICATED or variable.name in state:
                variable.write_whole(state[variable.name])
        self.steps = int(state["steps"])

    def _probe(self, batch: Tensors) -> Any:
        self.optimizer.set_probing(True)
        try:
            return self._probing(*batch)
        finally:
            self.optimizer.set_probing(False)

    def _start(self) -> None:
        self.strategy.start()
        if self.average is not None:
            self.average.start()

    def _accumulate(self, tensors: Tensors) -> Tensors | None:
        """The sums over the step's micro-batches, once this is the last of them."""
        sums = tuple(self._add(*self._sums, *tensors)) if self._micro_batch else tensors
        self._micro_batch = (self._micro_batch + 1) % self.micro_batches
        self._sums = sums if self._micro_batch else ()
        return None if self._micro_batch else sums

    def _finish(self, combined: _Combined, observations: Tensors, batch_size: int) -> None:
        dense = list(combined.gradients[: len(self.optimizer.weights)])
        sparse = combined.gradients[len(dense) :]
        rate = self.optimizer.rate(self.steps)
        scale = 0.0
        needs_host = observations or self._summed_by_strategy or sparse
        if needs_host and combined.finite.asnumpy():
            scale = read(self.loss_scale.value)
            if observations:
                self.optimizer.observe(self.steps, observations, scale, batch_size)
            if places := self._summed_by_strategy:
                local = tuple(dense[place] for place in places)
                sums = self.strategy.sum_local_gradients(self.steps, local, scale)
                for place, total in zip(places, sums, strict=True):
                    dense[place] = total
        taken = self._update(
            Tensor(np.float32(rate)),
            combined.finite,
            self._old_statistics,
            combined.statistics,
            *self.optimizer.arrange(tuple(dense)),
        )
        if sparse and taken.asnumpy():
            self._apply_sparse_gradients(sparse, scale, rate)
        if self.average is not None:
            self._update_average(Tensor(np.float32(self.average.share(self.steps))), taken)
        self.steps += 1
        self.strategy.after_step(self.steps)

    def _apply_sparse_gradients(self, gradients: Tensors, loss_scale: float, rate: float) -> None:
        raise NotImplementedError

    def _network_parameters(self) -> list[Parameter]:
        sparse = {parameter.name for parameter in self._sparse_parameters}
        return [p for p in self.network.get_parameters() if p.name not in sparse]

    def _whole(self, role: Role) -> State:
        return {v.name: v.read_whole() for v in self.variables() if v.role is role}


def _local_places(exchange_dtypes: Sequence[str]) -> tuple[int, ...]:
    return tuple(place for place, dtype in enumerate(exchange_dtypes) if dtype == LOCAL)


def _graph_key(probing: bool, batch: Tensors) -> object:
    return probing, tuple(tensor.shape for tensor in batch)


def read(scalar: Tensor) -> float:
    """Waits for the device."""
    return float(scalar.asnumpy())
