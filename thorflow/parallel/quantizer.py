"""Packs a vector into 1, 2, 4 or 8 bits a number, so that on average it comes out as it went in.

This is EDEN (Vargaftik et al., 2022). A random rotation makes each block's numbers normal, so one
grid suits all blocks, and one scale for each block removes the bias of rounding.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import hadamard

_SIDE = 16
BLOCK = _SIDE**2
_HADAMARD = hadamard(_SIDE, np.float32) / np.float32(math.sqrt(_SIDE))
# The spacing of the best even grid for a standard normal number, by bits (Max, 1960).
_SPACINGS = {1: 1.596, 2: 0.9957, 4: 0.3352, 8: 0.0308}
_TINY = np.finfo(np.float32).tiny


class Quantizer:
    """A message holds each block's scale, then the codes. Both ends must give it the same seed."""

    def __init__(self, size: int, bits: int) -> None:
        self._size = size
        self._bits = bits
        self._blocks = math.ceil(size / BLOCK)
        self._top = 2**bits - 1
        self._shifts = np.arange(0, 8, bits, dtype=np.uint8)

    def encode(self, values: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        blocks = np.pad(values, (0, -self._size % BLOCK)).reshape(-1, BLOCK)
        # So that the squares of tiny and of huge numbers stay within float32.
        largest = np.abs(blocks).max(axis=1, keepdims=True).clip(_TINY)
        rotated = _mix(blocks / largest * self._signs(seed))
        squares = _row_products(rotated, rotated)
        spacings = _SPACINGS[self._bits] * np.sqrt(squares / BLOCK).clip(_TINY)
        codes = np.floor(rotated / spacings + (self._top + 1) / 2).clip(0, self._top)
        scales = largest * (squares / _row_products(rotated, codes - self._top / 2).clip(_TINY))
        packed = codes.astype(np.uint8).reshape(-1, len(self._shifts)) @ (1 << self._shifts)
        return np.concatenate([scales.ravel().view(np.uint8), packed])

    def decode(self, message: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        scales, packed = np.split(message, [4 * self._blocks])
        by_byte = np.arange(256, dtype=np.uint8)[:, None] >> self._shifts & self._top
        levels = np.take(by_byte - np.float32(self._top / 2), packed, axis=0).reshape(-1, BLOCK)
        blocks = _mix(levels) * self._signs(seed) * scales.view(np.float32)[:, None]
        return blocks.ravel()[: self._size]

    def _signs(self, seed: Sequence[int]) -> np.ndarray:
        """The same for all blocks, which costs nothing: their errors never meet."""
        return np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), BLOCK)


def _mix(blocks: np.ndarray) -> np.ndarray:
    """The Walsh-Hadamard transform of each row, which is its own inverse."""
    squares = (blocks.reshape(-1, _SIDE) @ _HADAMARD).reshape(-1, _SIDE, _SIDE)
    return (_HADAMARD @ squares).reshape(-1, BLOCK)


def _row_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)[:, None]
