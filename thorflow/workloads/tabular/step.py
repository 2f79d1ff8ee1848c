"""A training step with tables beside its network."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn

from thorflow.parallel.collectives import gather, world
from thorflow.registry.checkpoints import Checkpoint
from thorflow.training.step import State, TrainStep, read
from thorflow.workloads.tabular.tables import Table


class TableStep(TrainStep):
    """Call it with dense inputs, labels and table rows. Each table fills one of `rows`."""

    def __init__(
        self,
        network: nn.Cell,
        loss: nn.Cell,
        rows: Sequence[Parameter],
        tables: Sequence[Table],
        **parts: Any,
    ) -> None:
        super().__init__(network, loss, sparse_parameters=rows, **parts)
        self._rows, self._tables = rows, tables
        self._is_split = tables[0].shares > 1

    def __call__(self, inputs: Tensor, labels: Tensor, *ids: Tensor) -> Tensor | None:
        self._ids = gather(ids[0].asnumpy())
        for table, rows in zip(self._tables, self._rows, strict=True):
            table.fetch(self._ids, rows)
        return super().__call__(inputs, labels)

    def weights(self) -> State:
        return super().weights() | {t.names[0]: t.whole(t.names[0]) for t in self._tables}

    def optimizer_state(self) -> State:
        slots = {name: table.whole(name) for table in self._tables for name in table.names[1:]}
        return super().optimizer_state() | slots

    def take(self, values: State) -> None:
        super().take(values)
        for table in self._tables:
            table.write(
                {name: table.share_of(values[name]) for name in table.names if name in values}
            )

    def state(self) -> State:
        tables = {} if self._is_split else self._own_tables()
        return super().state() | {name: array.copy() for name, array in tables.items()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.take(state)

    def has_own_state(self) -> bool:
        return self._is_split or super().has_own_state()

    def own_state(self) -> State:
        return super().own_state() | (self._own_tables() if self._is_split else {})

    def restore_own(self, state: State) -> None:
        super().restore_own(state)
        for table in self._tables:
            table.write(state)

    def restore_from_others(
        self, checkpoint: Checkpoint, read_part: Callable[[int], State]
    ) -> None:
        """Split rows are dealt out anew."""
        if self._tables[0].names[0] in checkpoint.state:
            return
        parts = [read_part(rank) for rank in range(checkpoint.parts)]
        for name in self._own_tables():
            whole = np.empty(
                (sum(len(p[name]) for p in parts), parts[0][name].shape[1]), np.float32
            )
            for rank, part in enumerate(parts):
                whole[rank :: len(parts)] = part[name]
            self.take({name: whole})

    def _own_tables(self) -> State:
        return {name: array for table in self._tables for name, array in table.own().items()}

    def _apply_sparse_gradients(
        self, gradients: list[Tensor], loss_scale: float, rate: float
    ) -> None:
        taken = self.steps + 1 - int(read(self.loss_scale.skipped))
        for table, gradient in zip(self._tables, gradients, strict=True):
            table.update(
                self._ids, gradient.asnumpy() / np.float32(loss_scale * world()[1]), rate, taken
            )
