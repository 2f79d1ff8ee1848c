"""Where a refresh keeps and inverts its factors: in NumPy on the host, or on the device."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from mindspore import Parameter, Tensor, ops
from scipy.linalg import lapack

from thorflow.optim import newton_schulz
from thorflow.parallel.collectives import sum_arrays, sum_tensors

Array = Any
"""A NumPy array or a tensor, according to the place."""


class Place(Protocol):
    def take(self, tensor: Tensor) -> Array: ...

    def zeros(self, shape: tuple[int, ...], name: str) -> Array:
        """Something that `overwrite` can write to."""

    def join(self, parts: Sequence[Array]) -> Array: ...

    def split(self, whole: Array, counts: Sequence[int]) -> list[Array]: ...

    def sum_over_ranks(self, parts: Sequence[Array]) -> list[Array]: ...

    def diagonals(self, factors: Sequence[Array]) -> np.ndarray:
        """On the host, a row for each: the sum and the largest entry of its diagonal."""

    def invert(
        self, blocks: Array, used: np.ndarray, dampings: np.ndarray
    ) -> tuple[Array, np.ndarray]:
        """(block + damping·I)⁻¹ for the first `used` rows of each, and whether that worked."""


class Host:
    """It inverts by Cholesky's method."""

    def take(self, tensor: Tensor) -> np.ndarray:
        return tensor.asnumpy()

    def zeros(self, shape: tuple[int, ...], name: str) -> np.ndarray:
        return np.zeros(shape, np.float32)

    def join(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)

    def split(self, whole: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
        return np.split(whole, np.cumsum(counts)[:-1])

    def sum_over_ranks(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        return sum_arrays(parts)

    def diagonals(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([(np.einsum("bii->", f), np.einsum("bii->bi", f).max()) for f in factors])

    def invert(
        self, blocks: np.ndarray, used: np.ndarray, dampings: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        inverses = np.zeros_like(blocks)
        sound = np.zeros(len(blocks), bool)
        for index, (size, damping) in enumerate(zip(used, dampings, strict=True)):
            inverse = _cholesky_inverse(blocks[index, :size, :size], damping)
            if inverse is not None:
                inverses[index, :size, :size] = inverse
                sound[index] = True
        return inverses, sound


class Device:
    """It inverts by matrix products. Only a few numbers for each block reach the host."""

    def take(self, tensor: Tensor) -> Tensor:
        return tensor

    def zeros(self, shape: tuple[int, ...], name: str) -> Parameter:
        return Parameter(np.zeros(shape, np.float32), name, requires_grad=False)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return ops.concat(parts)

    def split(self, whole: Tensor, counts: Sequence[int]) -> list[Tensor]:
        return list(ops.split(whole, list(counts)))

    def sum_over_ranks(self, parts: Sequence[Tensor]) -> list[Tensor]:
        return sum_tensors(parts)

    def diagonals(self, factors: Sequence[Tensor]) -> np.ndarray:
        diagonals = map(newton_schulz.diagonal, factors)
        numbers = [number for each in diagonals for number in (each.sum(), ops.amax(each))]
        return ops.stack(numbers).asnumpy().reshape(-1, 2)

    def invert(
        self, blocks: Tensor, used: np.ndarray, dampings: np.ndarray
    ) -> tuple[Tensor, np.ndarray]:
        return newton_schulz.invert(blocks, used, dampings)


def _cholesky_inverse(block: np.ndarray, damping: float) -> np.ndarray | None:
    damped = np.array(block, np.float32, order="F")
    diagonal = np.diag_indices_from(damped)
    damped[diagonal] += np.float32(damping)
    root, failed = lapack.spotrf(damped, overwrite_a=True)
    if failed:
        return None
    upper, failed = lapack.spotri(root, overwrite_c=True)
    inverse: np.ndarray = upper + upper.T
    inverse[diagonal] /= 2
    return None if failed or not np.isfinite(inverse).all() else inverse
