"""Wide&Deep (Cheng et al., 2016), on the rows that a batch takes from its two tables."""

import itertools
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.layers.standard import Dense
from thorflow.records.model import ModelSpec
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import cast
from thorflow.workloads.tabular.schema import TableModel

TABLES = {"wide.rows": "wide.table", "deep.rows": "deep.table"}
"""The parameters that hold a batch's rows, and the names of their tables."""


class _Wide(nn.Cell):
    def __init__(self, batch: int, fields: int, outputs: int) -> None:
        super().__init__()
        self.rows = Parameter(np.zeros((batch, fields, outputs), np.float32))
        self.bias = Parameter(np.zeros(outputs, np.float32))

    def construct(self) -> Tensor:
        return self.rows.sum(1) + self.bias


class _Deep(nn.Cell):
    def __init__(
        self, shape: tuple[int, int, int], inputs: int, widths: tuple[int, ...], dtype: Any
    ) -> None:
        super().__init__()
        self.rows = Parameter(np.zeros(shape, np.float32))
        self.dtype = dtype
        sizes = itertools.pairwise((shape[1] * shape[2] + inputs, *widths))
        self.layers = nn.CellList(
            [Dense(*pair, weight_init="zeros", bias_init="zeros") for pair in sizes]
        )

    def construct(self, dense: Tensor) -> Tensor:
        x = ops.concat((self.rows.reshape(dense.shape[0], -1), dense), 1)
        x = self.layers[0](cast(x, self.dtype))
        for index in range(1, len(self.layers)):
            x = self.layers[index](ops.relu(x))
        return cast(x, ms.float32)


class WideDeep(nn.Cell):
    """Gives a number, or a logit for each class. Of two classes, the first one's is 0."""

    def __init__(self, model: ModelSpec, batch: int, dtype: Any = ms.float32) -> None:
        super().__init__()
        chosen = TableModel.of(model)
        columns = chosen.columns
        fields = len(columns.numbers) + len(columns.categorical)
        inputs = 2 * len(columns.numbers) + 1
        self.is_binary = len(model.classes) == 2
        outputs = 1 if self.is_binary else len(model.classes)
        self.wide = _Wide(batch, fields, outputs)
        self.deep = _Deep((batch, fields, chosen.width), inputs, (*chosen.hidden, outputs), dtype)

    def construct(self, dense: Tensor) -> Tensor:
        logit = self.wide() + self.deep(dense)
        return ops.concat((ops.zeros_like(logit), logit), 1) if self.is_binary else logit

    def initialize(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        for layer in self.deep.layers:
            bound = np.float32(layer.weight.shape[1] ** -0.5)
            overwrite(layer.weight, (2 * random.random(layer.weight.shape, np.float32) - 1) * bound)
