"""Collectives inside a rank: fused all-reduce, broadcast, and the exchange of plain bytes."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.communication import GlobalComm, get_group_size, get_rank

from thorflow.errors import InputError
from thorflow.settings import Fusion
from thorflow.tensors.flat_buffer import FlatBuffer, Tensors
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import cast

LOCAL = "local"
"""The exchange dtype of a gradient that the graph does not send, but leaves to the host."""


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
        stops = set()
        filled = 0
        for index, size in enumerate(sizes):
            if filled and 4 * (filled + size) > fusion.megabytes * 2**20:
                stops.add(index)
                filled = 0
            filled += size
    return list(itertools.pairwise(sorted({0, *stops, len(sizes)})))


class _Buffer(nn.Cell):
    def __init__(
        self, shapes: Sequence[tuple[int, ...]], start: int, stop: int, dtype: str
    ) -> None:
        super().__init__()
        self.start = start
        self.stop = stop
        self.sends = dtype != LOCAL
        self.dtype = ms.float16 if dtype == "float16" else ms.float32
        self.layout = FlatBuffer(shapes[start:stop])
        self.all_reduce = ops.AllReduce()

    def construct(self, tensors: Tensors) -> Tensors:
        own = tensors[self.start : self.stop]
        if not self.sends:
            return own
        vector = cast(self.layout.pack(own), self.dtype)
        return self.layout.unpack(cast(self.all_reduce(vector), ms.float32))


class FusedAllReduce(nn.Cell):
    """Sums gradients over the ranks, one collective to a buffer.

    Each travels as `float32` or `float16`, or stays LOCAL. A small extra vector travels in float32,
    in the last buffer if that can spare it a collective of its own.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        exchange_dtypes: Sequence[str],
        extra_size: int,
        fusion: Fusion,
    ) -> None:
        super().__init__()
        starts = {start for start, _ in buffer_ranges(list(map(math.prod, shapes)), fusion)}
        shapes = [*shapes, (extra_size,)]
        dtypes = [*exchange_dtypes, "float32"]
        # A buffer holds one dtype.
        starts |= {index for index in range(1, len(dtypes)) if dtypes[index] != dtypes[index - 1]}
        ranges = itertools.pairwise(sorted({*starts, len(dtypes)}))
        self.fused = nn.CellList(
            [_Buffer(shapes, start, stop, dtypes[start]) for start, stop in ranges]
        )

    def construct(self, gradients: Tensors, extra: Tensor) -> tuple[Tensors, Tensor]:
        sums: Tensors = ()
        for buffer in self.fused:
            sums = sums + buffer((*gradients, extra))
        return sums[:-1], sums[-1]


def gather(array: np.ndarray) -> np.ndarray:
    """Every rank's array, stacked. Its size in bytes must be a multiple of four."""
    ranks = world()[1]
    if ranks == 1:
        return array[None]
    received = ops.AllGather()(_as_words(array)).asnumpy()
    return received.view(array.dtype).reshape(ranks, *array.shape)


def swap(parts: np.ndarray) -> np.ndarray:
    """Rank r gets each rank's `parts[r]`, stacked."""
    rank, ranks = world()
    if ranks == 1:
        return parts
    if ms.get_current_device().device_target == "Ascend":
        received = ops.AlltoAll(ranks, 0, 0)(_as_words(parts)).asnumpy()
        return received.view(parts.dtype).reshape(parts.shape)
    # Only Ascend has all-to-all. This sends as little on two ranks, and more on more.
    foreign = gather(np.delete(parts, rank, 0))
    return np.stack(
        [parts[rank] if r == rank else foreign[r, rank - (rank > r)] for r in range(ranks)]
    )


def _as_words(array: np.ndarray) -> Tensor:
    """CPU's collectives take only floats. Those that don't add leave their bits alone."""
    return Tensor(np.ascontiguousarray(array).reshape(-1).view(np.float32))


def sum_arrays(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Sums float32 arrays from the host over the ranks, in one collective."""
    if world()[1] == 1:
        return list(arrays)
    return _unflatten(ops.AllReduce()(_flatten(arrays)), arrays)


def sum_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same for tensors, which stay on the device."""
    if world()[1] == 1:
        return list(tensors)
    total = ops.AllReduce()(ops.concat([tensor.reshape(-1) for tensor in tensors]))
    parts = ops.split(total, [tensor.size for tensor in tensors])
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def sum_group(
    arrays: dict[int, Any],
    ranges: Sequence[tuple[int, int]],
    add_up: Callable[[Sequence[Any]], list[Any]] = sum_arrays,
) -> dict[int, Any]:
    """Sums those of a group's arrays that are given, by index, one collective to a buffer."""
    sums: dict[int, Any] = {}
    for start, stop in ranges:
        if indices := [index for index in range(start, stop) if index in arrays]:
            sums.update(zip(indices, add_up([arrays[i] for i in indices]), strict=True))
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
