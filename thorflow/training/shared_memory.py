"""All-reduce through shared memory, for CPU ranks on one machine. MindSpore's goes through TCP."""

import ctypes
import functools
import mmap
import os

import numpy as np
from mindspore import Tensor, nn

from thorflow.cluster.plan import RANKS_HERE_VARIABLE
from thorflow.layers.kernels import operators
from thorflow.layers.kernels.build import library
from thorflow.parallel.collectives import gather, world
from thorflow.tensors.flat_buffer import Tensors


def ranks_share_a_machine() -> bool:
    return os.environ.get(RANKS_HERE_VARIABLE) == str(world()[1])


class SharedAllReduce(nn.Cell):
    """Stands in for `FusedAllReduce` with float32 gradients. All ranks must make it together."""

    def __init__(self, gradients: int) -> None:
        super().__init__()
        _join()
        self.sum = operators.shared_sum(gradients + 1)

    def construct(self, gradients: Tensors, extra: Tensor) -> tuple[Tensors, Tensor]:
        sums = tuple(self.sum(*gradients, extra))
        return sums[:-1], sums[-1]


@functools.cache  # This also keeps the memory mapped.
def _join() -> mmap.mmap:
    """The memory has no name in any folder, so killed ranks leave nothing behind."""
    rank, ranks = world()
    kernels = ctypes.CDLL(str(library()))
    kernels.SharedBytes.restype = ctypes.c_long
    size = kernels.SharedBytes(ranks)
    with open(os.memfd_create("thorflow-all-reduce"), "r+b") as own:
        own.truncate(size)
        process, descriptor = gather(np.array([os.getpid(), own.fileno()], np.int32))[0]
        with open(f"/proc/{process}/fd/{descriptor}", "r+b") as first_ranks:
            memory = mmap.mmap(first_ranks.fileno(), size)
        error = kernels.JoinShared(np.frombuffer(memory, np.uint8).ctypes, rank, ranks)
        if error := int(gather(np.array([error], np.int32)).max()):
            raise OSError(error, os.strerror(error))
    return memory
