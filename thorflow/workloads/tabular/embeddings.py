"""An embedding table, of which a step reads, exchanges and updates only its batch's rows."""

from collections.abc import Sequence

import numpy as np
from mindspore import Parameter, Tensor, ops

from thorflow.optim.groups import WeightOptions
from thorflow.optim.rules import Array, Rule
from thorflow.parallel.collectives import gather, swap, world
from thorflow.parallel.state import Placement, Role, Variable, own_rows
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import assign
from thorflow.training.parts import StepPart

_SLOT_NAMES = ("first", "second")


class _OnHost:
    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def take(self, rows: np.ndarray) -> Array:
        return self.values[rows]

    def put(self, rows: np.ndarray, values: Array) -> None:
        self.values[rows] = values


class _OnDevice:
    def __init__(self, values: np.ndarray) -> None:
        self.values = Parameter(Tensor(values), requires_grad=False)
        self._scatter = ops.ScatterUpdate()

    def take(self, rows: np.ndarray) -> Array:
        return ops.gather(self.values, Tensor(rows), 0)

    def put(self, rows: np.ndarray, values: Array) -> None:
        self._scatter(self.values, Tensor(rows), values)


class EmbeddingTable:
    """`place` is `device`, `host` or `split`. With `split`, row r is on the host of rank r % ranks
    alone. Otherwise every rank has all rows.

    `every_row` makes the rule apply to rows outside the batch too, as Adam's does.
    """

    def __init__(
        self,
        name: str,
        initial: np.ndarray,
        place: str,
        rule: Rule,
        options: WeightOptions,
        every_row: bool,
    ) -> None:
        self._name = name
        self._rule = rule
        self._options = options
        self._every_row = every_row
        self._on_device = place == "device"
        self._is_split = place == "split"
        self._share, self._shares = world() if self._is_split else (0, 1)
        own = own_rows(initial) if self._is_split else initial
        storage = _OnDevice if self._on_device else _OnHost
        self._weights = storage(own)
        self._slots = [storage(np.full_like(own, value)) for value in rule.slots.values()]

    def fetch(self, ids: np.ndarray, into: Parameter) -> None:
        """`ids` are those of all ranks, stacked."""
        if self._on_device:
            assign(into, self._weights.take(ids[world()[0]]))
        elif self._shares == 1:
            overwrite(into, self._weights.take(ids[world()[0]]))
        else:
            # Each rank sends the others the rows that it has, and zeros for the rest.
            is_own = ids % self._shares == self._share
            rows = self._weights.take(ids // self._shares * is_own) * is_own[..., None]
            overwrite(into, swap(rows).sum(0))

    def update(self, ids: np.ndarray, gradient: np.ndarray, rate: float, step: int) -> None:
        """`gradient` is this rank's, and is summed with the others'."""
        rows, sums = self._sum_by_row(ids.reshape(-1), gather(gradient).reshape(ids.size, -1))
        total = Tensor(sums) if self._on_device else sums
        weights = self._weights.take(rows)
        slots = tuple(slot.take(rows) for slot in self._slots)
        rate *= self._options.rate_factor
        if self._options.decay:
            weights, total = self._rule.decay(weights, total, rate, self._options.decay)
        weights, slots = self._rule.update(weights, slots, total, rate, step)
        self._weights.put(rows, weights)
        for slot, values in zip(self._slots, slots, strict=True):
            slot.put(rows, values)

    def variables(self) -> list[Variable]:
        placement = Placement.SPLIT if self._is_split else Placement.REPLICATED
        slots = [
            Variable(f"{_SLOT_NAMES[index]}.{self._name}", slot.values, Role.OPTIMIZER, placement)
            for index, slot in enumerate(self._slots)
        ]
        return [Variable(self._name, self._weights.values, Role.WEIGHT, placement), *slots]

    def _sum_by_row(self, ids: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of this rank that need an update, and the gradient of each."""
        is_own = ids % self._shares == self._share
        rows, places = np.unique(ids[is_own] // self._shares, return_inverse=True)
        if self._every_row:
            places = rows[places]
            rows = np.arange(self._weights.values.shape[0], dtype=np.int32)
        sums = np.zeros((len(rows), gradients.shape[1]), np.float32)
        np.add.at(sums, places, gradients[is_own])
        return rows, sums


class Embeddings(StepPart):
    """A batch ends with the ids of its table rows. Each table fills one of `rows` with them."""

    def __init__(self, rows: Sequence[Parameter], tables: Sequence[EmbeddingTable]) -> None:
        self.sparse_parameters = tuple(rows)
        self._tables = tables

    def feed(self, steps: int, batch: Tensors) -> Tensors:
        self._ids = gather(batch[-1].asnumpy())
        for table, rows in zip(self._tables, self.sparse_parameters, strict=True):
            table.fetch(self._ids, rows)
        return batch[:-1]

    def apply(self, gradients: Tensors, loss_scale: float, rate: float, steps_taken: int) -> None:
        scale = np.float32(loss_scale * world()[1])
        for table, gradient in zip(self._tables, gradients, strict=True):
            table.update(self._ids, gradient.asnumpy() / scale, rate, steps_taken)

    def variables(self) -> list[Variable]:
        return [variable for table in self._tables for variable in table.variables()]
