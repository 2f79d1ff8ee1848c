"""An embedding table, of which a step reads, exchanges and updates only its batch's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, ops

from thorflow.optim.rules import Arrays
from thorflow.parallel.collectives import gather, swap, world
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import assign

Rule = Callable[[Arrays, Any, float, int], Arrays]
"""From weights and slots, their gradient, the rate and the step's number to the new ones."""


class _OnHost:
    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def take(self, rows: np.ndarray) -> Any:
        return self._values[rows]

    def put(self, rows: np.ndarray, values: Any) -> None:
        self._values[rows] = values

    def read(self) -> np.ndarray:
        return self._values

    def write(self, values: np.ndarray) -> None:
        self._values[...] = values


class _OnDevice:
    def __init__(self, values: np.ndarray) -> None:
        self._values, self._scatter = (
            Parameter(Tensor(values), requires_grad=False),
            ops.ScatterUpdate(),
        )

    def take(self, rows: np.ndarray) -> Any:
        return ops.gather(self._values, Tensor(rows), 0)

    def put(self, rows: np.ndarray, values: Any) -> None:
        self._scatter(self._values, Tensor(rows), values)

    def read(self) -> np.ndarray:
        return self._values.asnumpy()

    def write(self, values: np.ndarray) -> None:
        overwrite(self._values, values)


class Table:
    """With `split`, row r is on rank r % ranks alone. Otherwise every rank has all rows.

    `every_row` makes the rule apply to rows outside the batch too, as Adam's does.
    """

    def __init__(
        self,
        name: str,
        first: np.ndarray,
        place: str,
        rule: Rule,
        first_slot: float,
        every_row: bool,
    ) -> None:
        self.names = (name, f"first.{name}", f"second.{name}")
        self._rank, self.shares = world() if place == "split" else (0, 1)
        self._rule, self._every_row, self._rows = rule, every_row, len(first)
        own, self._on_device = self.share_of(first), place == "device"
        kind = _OnDevice if self._on_device else _OnHost
        self._own_rows = len(own)
        self._arrays = [kind(a) for a in (own, np.full_like(own, first_slot), np.zeros_like(own))]

    def share_of(self, whole: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(whole[self._rank :: self.shares])

    def fetch(self, ids: np.ndarray, into: Parameter) -> None:
        """`ids` are those of all ranks, stacked."""
        if self._on_device:
            assign(into, self._arrays[0].take(ids[world()[0]]))
        elif self.shares == 1:
            overwrite(into, self._arrays[0].take(ids[world()[0]]))
        else:
            own = ids % self.shares == self._rank
            overwrite(
                into, swap(self._arrays[0].take(ids // self.shares * own) * own[..., None]).sum(0)
            )

    def update(self, ids: np.ndarray, gradient: np.ndarray, rate: float, step: int) -> None:
        """`gradient` is this rank's, and is summed with the others'."""
        ids, gradients = ids.reshape(-1), gather(gradient).reshape(ids.size, -1)
        own = ids % self.shares == self._rank
        rows, places = np.unique(ids[own] // self.shares, return_inverse=True)
        if self._every_row:
            rows, places = np.arange(self._own_rows, dtype=np.int32), rows[places]
        sums = np.zeros((len(rows), gradients.shape[1]), np.float32)
        np.add.at(sums, places, gradients[own])
        weights, first, second = (array.take(rows) for array in self._arrays)
        renewed = self._rule(
            (weights, first, second), Tensor(sums) if self._on_device else sums, rate, step
        )
        for array, values in zip(self._arrays, renewed, strict=True):
            array.put(rows, values)

    def own(self) -> dict[str, np.ndarray]:
        return {name: array.read() for name, array in zip(self.names, self._arrays, strict=True)}

    def write(self, own: dict[str, np.ndarray]) -> None:
        for name, array in zip(self.names, self._arrays, strict=True):
            if name in own:
                array.write(own[name])

    def whole(self, name: str) -> np.ndarray:
        """All ranks must ask together."""
        own = self.own()[name]
        if self.shares == 1:
            return own
        longest = -(-self._rows // self.shares)
        shares = gather(np.pad(own, ((0, longest - len(own)), (0, 0))))
        return shares.transpose(1, 0, 2).reshape(-1, own.shape[1])[: self._rows]
