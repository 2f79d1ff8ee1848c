"""One data-parallel training step, the same for every network, optimizer and device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from thorflow.optim.optimizer import Optimizer
from thorflow.parallel.collectives import LOCAL, FusedAllReduce, broadcast, world
from thorflow.parallel.state import Placement, Role, State, Stateful, Variable, parameter_variables
from thorflow.settings import Fusion, LossScaleSettings
from thorflow.tensors.flat_buffer import Tensors
from thorflow.training import passes
from thorflow.training.forward import Forward
from thorflow.training.guard import LossScale, OwnStatistics, Statistics
from thorflow.training.parts import StepOptions, StepPart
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
        fusion: Fusion = Fusion(),
        options: StepOptions = StepOptions(),
        parts: Sequence[StepPart] = (),
    ) -> None:
        prefer_fast_cpu_paths()
        self.network = network.set_train()
        self.optimizer = optimizer
        self.strategy = options.strategy
        self.loss_scale = LossScale(loss_scale)
        self.micro_batches = micro_batches = options.micro_batches
        self.steps = 0
        self._observer = optimizer.observer
        self._parts = list(parts)
        self._sparse_parameters = [each for part in parts for each in part.sparse_parameters]
        self._compiled: set[object] = set()
        self._micro_batch = 0
        self._sums: Tensors = ()
        broadcast(self._network_parameters())

        forward = Forward(network, loss, metric, network_inputs, self.loss_scale.value)
        self.scalar_names = forward.scalar_names
        running = [p for p in network.untrainable_params() if p.dtype == ms.float32 and p.ndim == 1]
        if running and not options.share_statistics:
            self._parts.append(OwnStatistics(running))
        statistics = Statistics(running if options.share_statistics else [])
        ranks = 1 if self.strategy.trains_alone else world()[1]
        weights = (*optimizer.weights, *self._sparse_parameters)
        dtypes = [self.strategy.exchange_dtypes.get(w.name, "float32") for w in optimizer.weights]
        self._summed_by_strategy = _local_places(dtypes) if ranks > 1 else ()
        dtypes += [LOCAL] * len(self._sparse_parameters)
        exchange: nn.Cell | None = None
        if ranks > 1:
            extras = passes.Combine.extras_size(len(self.scalar_names), statistics)
            exchange = FusedAllReduce([weight.shape for weight in weights], dtypes, extras, fusion)
            can_share = optimizer.tuned and set(dtypes) == {"float32"} and ranks_share_a_machine()
            if options.shared_memory and can_share:
                exchange = SharedAllReduce(len(weights))
        combine = passes.Combine(
            statistics, exchange, _local_places(dtypes), ranks, micro_batches, optimizer.tuned
        )
        at_once = combine if micro_batches == 1 else None
        plain = passes.Gradients(forward, weights, (), statistics, at_once)
        probes = () if self._observer is None else self._observer.probes()
        probing = passes.Gradients(forward, weights, probes, statistics, at_once)
        update = passes.Update(optimizer, statistics, self.loss_scale, ranks * micro_batches)
        self._plain = compiled(plain, options.execution)
        self._probing = compiled(probing, options.execution)
        self._update = compiled(update, options.execution)
        if micro_batches > 1:
            self._add = compiled(passes.Add(), options.execution)
            self._combine = compiled(combine, options.execution)

    def __call__(self, *batch: Tensor) -> Tensor | None:
        if self.steps == self._micro_batch == 0:
            self.strategy.start()
            for part in self._parts:
                part.start()
        graph = self._graph_for(batch)
        for part in self._parts if self._micro_batch == 0 else ():
            batch = part.feed(self.steps, batch)
        probing = self._observes()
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
        self._compiled.add(graph)
        combined = _Combined(*results)
        self.scalars = combined.scalars
        self._finish(combined, observations, batch_size=batch[0].shape[0])
        return combined.loss

    def compiles_next(self, *batch: Tensor) -> bool:
        return self._graph_for(batch) not in self._compiled

    def variables(self) -> list[Variable]:
        """All that the next step depends on, but for `steps`."""
        owners: list[Stateful] = [self.optimizer, self.loss_scale, self.strategy, *self._parts]
        weights = parameter_variables(self._network_parameters(), Role.WEIGHT)
        others = [variable for owner in owners for variable in owner.variables()]
        return list({variable.name: variable for variable in weights + others}.values())

    def weights(self) -> State:
        """The model to evaluate and publish, so the average if there is one. All ranks must ask."""
        weights = self._whole(Role.WEIGHT)
        for part in self._parts if self.steps else ():
            weights |= part.weights()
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
            # The others are in a checkpoint's parts, unless a single rank wrote it.
            if variable.placement is Placement.REPLICATED or variable.name in state:
                variable.write_whole(state[variable.name])
        self.steps = int(state["steps"])

    def _observes(self) -> bool:
        return self._observer is not None and self._observer.wants_probes(self.steps)

    def _graph_for(self, batch: Tensors) -> object:
        return self._observes(), tuple(tensor.shape for tensor in batch)

    def _probe(self, batch: Tensors) -> Any:
        assert self._observer is not None
        self._observer.set_probing(True)
        try:
            return self._probing(*batch)
        finally:
            self._observer.set_probing(False)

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
            if observations and self._observer is not None:
                self._observer.observe(self.steps, observations, scale, batch_size)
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
            steps_taken = self.steps + 1 - int(read(self.loss_scale.skipped))
            for part in self._parts:
                count = len(part.sparse_parameters)
                part.apply(sparse[:count], scale, rate, steps_taken)
                sparse = sparse[count:]
        for part in self._parts:
            part.after_update(self.steps, taken)
        self.steps += 1
        self.strategy.after_step(self.steps)

    def _network_parameters(self) -> list[Parameter]:
        sparse = {parameter.name for parameter in self._sparse_parameters}
        return [p for p in self.network.get_parameters() if p.name not in sparse]

    def _whole(self, role: Role) -> State:
        return {v.name: v.read_whole() for v in self.variables() if v.role is role}


def _local_places(exchange_dtypes: Sequence[str]) -> tuple[int, ...]:
    return tuple(place for place, dtype in enumerate(exchange_dtypes) if dtype == LOCAL)


def read(scalar: Tensor) -> float:
    """Waits for the device."""
    return float(scalar.asnumpy())
