"""Dropout whose masks follow from the seed, the step and the rank, so that it resumes exactly.

MindSpore's own keeps its generator inside the kernel, where no checkpoint reaches it, and its
operators with an explicit seed have no CPU kernels. So a mask is a hash of a key and a position.
"""

import math

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import assign, cast

_STREAM = 3  # The sample order has 0 and 1, and mixup 2.
_REPLACED = (ops.Dropout, ops.Dropout2D, ops.Dropout3D)


class Noise(nn.Cell):
    """Uniform int32 numbers of a given shape, and other ones at each call."""

    def __init__(self) -> None:
        super().__init__()
        self.key = Parameter(np.zeros(1, np.int32), "dropout.key", requires_grad=False)
        self.one, self.half_word, self.multiplier = (
            Tensor([value], ms.int32) for value in (1, 16, 0x45D9F3B)
        )

    def start_step(self, seed: int, step: int, rank: int) -> None:
        random = np.random.default_rng([seed, step, _STREAM, rank])
        overwrite(self.key, random.integers(0, 2**30, 1, np.int32))

    def construct(self, shape: tuple[int, ...]) -> Tensor:
        key = self.key + self.one
        assign(self.key, key)
        positions = ops.range(0, _size(shape), 1, _size(shape)).to(ms.int32)
        return self._hash(ops.bitwise_xor(self._hash(positions), self._hash(key))).reshape(shape)

    def _hash(self, x: Tensor) -> Tensor:
        for _ in range(2):
            x = ops.bitwise_xor(x, ops.bitwise_right_shift(x, self.half_word)) * self.multiplier
        return x


@ops.constexpr
def _size(shape: tuple[int, ...]) -> int:
    return math.prod(shape)


class KeyedDropout(nn.Cell):
    """Returns the output and the mask, as the operator that it replaces does."""

    def __init__(self, noise: Noise, keep: float, whole_channels: bool) -> None:
        super().__init__(auto_prefix=False)
        self.noise = noise
        self.whole_channels = whole_channels
        self.scale = 1 / keep if keep else 0.0
        self.threshold = Tensor(min(round((keep - 0.5) * 2**32), 2**31 - 1), ms.int32)

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        shape = x.shape[:2] + (1,) * (x.ndim - 2) if self.whole_channels else x.shape
        mask = ops.stop_gradient(self.noise(shape) < self.threshold)
        return x * (cast(mask, x.dtype) * self.scale), mask


def key_dropout(network: nn.Cell, noise: Noise) -> None:
    for _, cell in network.cells_and_names():
        for name, operator in list(vars(cell).items()):
            if isinstance(operator, _REPLACED):
                whole_channels = not isinstance(operator, ops.Dropout)
                # Not as a child, or the key would be one of the network's weights.
                vars(cell)[name] = KeyedDropout(noise, operator.keep_prob, whole_channels)
