"""Collectives inside a rank: fused all-reduce and broadcast."""

import itertools
from collections.abc import Sequence

import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.communication import GlobalComm, get_group_size, get_rank

from thorflow.errors import InputError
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


def _sum_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    flat = [tensor.reshape(-1) for tensor in tensors]
    summed = ops.AllReduce()(ops.concat(flat))
    parts = ops.split(summed, [tensor.shape[0] for tensor in flat])
    return [parts[index].reshape(tensors[index].shape) for index in range(len(tensors))]


class FusedAllReduce(nn.Cell):
    """Sums gradients over the ranks, one collective to a buffer.

    `extra`, a small vector, travels in the last buffer so that it needs no collective of its own.
    """

    def __init__(self, sizes: Sequence[int], fusion: Fusion) -> None:
        super().__init__()
        *self.ranges, (self.last_start, _) = buffer_ranges(sizes, fusion)
        self.ranks = world()[1]

    def construct(
        self, gradients: tuple[Tensor, ...], extra: Tensor
    ) -> tuple[tuple[Tensor, ...], Tensor]:
        if self.ranks == 1:
            return gradients, extra
        sums: list[Tensor] = []
        for start, stop in self.ranges:
            sums = sums + _sum_tensors(gradients[start:stop])
        sums = sums + _sum_tensors(gradients[self.last_start :] + (extra,))
        return tuple(sums[:-1]), sums[-1]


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
        parameter.set_data(Tensor(values, parameter.dtype))


def _flatten(arrays: Sequence[np.ndarray]) -> Tensor:
    return Tensor(np.concatenate([array.ravel() for array in arrays], dtype=np.float32))


def _unflatten(flat: Tensor, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    parts = np.split(flat.asnumpy(), np.cumsum([array.size for array in like[:-1]], dtype=int))
    return [part.reshape(array.shape) for part, array in zip(parts, like, strict=True)]
