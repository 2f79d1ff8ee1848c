"""A training step with tables beside its network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn

from thorflow.parallel.collectives import gather, world
from thorflow.parallel.state import Variable
from thorflow.tensors.flat_buffer import Tensors
from thorflow.training.step import TrainStep, read
from thorflow.workloads.tabular.embeddings import Table


class TableStep(TrainStep):
    """A batch ends with the ids of its table rows. Each table fills one of `rows` with them."""

    def __init__(
        self,
        network: nn.Cell,
        loss: nn.Cell,
        rows: Sequence[Parameter],
        tables: Sequence[Table],
        **parts: Any,
    ) -> None:
        super().__init__(network, loss, sparse_parameters=rows, **parts)
        self._tables = tables

    def __call__(self, *batch: Tensor) -> Tensor | None:
        *dense, ids = batch
        self._ids = gather(ids.asnumpy())
        for table, rows in zip(self._tables, self._sparse_parameters, strict=True):
            table.fetch(self._ids, rows)
        return super().__call__(*dense)

    def compiles_next(self, *batch: Tensor) -> bool:
        return super().compiles_next(*batch[:-1])

    def variables(self) -> list[Variable]:
        of_tables = [variable for table in self._tables for variable in table.variables()]
        return super().variables() + of_tables

    def _apply_sparse_gradients(self, gradients: Tensors, loss_scale: float, rate: float) -> None:
        steps_taken = self.steps + 1 - int(read(self.loss_scale.skipped))
        scale = np.float32(loss_scale * world()[1])
        for table, gradient in zip(self._tables, gradients, strict=True):
            table.update(self._ids, gradient.asnumpy() / scale, rate, steps_taken)
