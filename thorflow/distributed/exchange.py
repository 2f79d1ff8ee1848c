"""Collectives inside a rank: fused all-reduce and broadcast."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.communication import GlobalComm, get_group_size, get_rank

from thorflow.distributed.packing import Packing, Tensors
from thorflow.errors import InputError
from thorflow.models.parameters import overwrite
from thorflow.settings import Fusion


def world() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    return (get_rank(), get_group_size()) if GlobalComm.INITED else (0, 1)


def buffer_ranges(sizes: Sequence[int], fusion: Fusion) -> list[tuple[int, int]]:
    """The (start, stop) indices of each buffer's tensors, given the tensors' element counts."""
    if fusion.split:
        if max(fusion.split) >= len(sizes):
            raise InputError(
                f"The fusion split {list(fusion.split)} under `cluster` does not fit this network: "
                f"it has {len(sizes)} tensors to split, counted from 0"
            )
        stops = {index + 1 for index in fusion.split}
    else:
        stops, filled = set(), 0
        for index, size in enumerate(sizes):
            if filled and 4 * (filled + size) > fusion.megabytes * 2**20:
                stops.add(index)
                filled = 0
            filled += size
    return list(itertools.pairwise(sorted({0, *stops, len(sizes)})))


class _Buffer(nn.Cell):
    def __init__(self, shapes: Sequence[tuple[int, ...]], start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop
        self.packing = Packing(shapes[start:stop])
        self.all_reduce = ops.AllReduce()

    def construct(self, tensors: Tensors) -> Tensors:
        vector = self.packing.pack(tensors[self.start : self.stop])
        return self.packing.unpack(self.all_reduce(vector))


class FusedAllReduce(nn.Cell):
    """Sums gradients over the ranks, one collective to a buffer.

    A small extra vector travels in the last buffer, so that it needs no collective of its own.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]], extra_size: int, fusion: Fusion) -> None:
        super().__init__()
        *ranges, (last_start, last_stop) = buffer_ranges(list(map(math.prod, shapes)), fusion)
        ranges.append((last_start, last_stop + 1))
        shapes = [*shapes, (extra_size,)]
        self.fused = nn.CellList([_Buffer(shapes, *ends) for ends in ranges if world()[1] > 1])

    def construct(self, gradients: Tensors, extra: Tensor) -> tuple[Tensors, Tensor]:
        if len(self.fused) == 0:
            return gradients, extra
        sums: Tensors = ()
        for buffer in self.fused:
            sums = sums + buffer((*gradients, extra))
        return sums[:-1], sums[-1]


def sum_arrays(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Sums float32 arrays from the host over the ranks, in one collective."""
    if world()[1] == 1:
        return list(arrays)
    return _unflatten(ops.AllReduce()(_flatten(arrays)), arrays)


def sum_group(
    arrays: dict[int, np.ndarray], ranges: Sequence[tuple[int, int]]
) -> dict[int, np.ndarray]:
    """Sums those of a group's arrays that are given, by index, one collective to a buffer."""
    sums: dict[int, np.ndarray] = {}
    for start, stop in ranges:
        if indices := [index for index in range(start, stop) if index in arrays]:
            sums.update(zip(indices, sum_arrays([arrays[i] for i in indices]), strict=True))
    return sums


def broadcast(parameters: Sequence[Parameter]) -> None:
    """Gives every rank rank 0's values."""
    if world()[1] == 1:
        return
    arrays = [parameter.asnumpy() for parameter in parameters]
    (received,) = ops.Broadcast(0)((_flatten(arrays),))
    for parameter, values in zip(parameters, _unflatten(received, arrays), strict=True):
        overwrite(parameter, values)


def _flatten(arrays: Sequence[np.ndarray]) -> Tensor:
    return Tensor(np.concatenate([array.ravel() for array in arrays], dtype=np.float32))


def _unflatten(flat: Tensor, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    parts = np.split(flat.asnumpy(), np.cumsum([array.size for array in like[:-1]], dtype=int))
    return [part.reshape(array.shape) for part, array in zip(parts, like, strict=True)]
