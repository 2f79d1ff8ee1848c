"""Packs the columns of a vector into 1, 2, 4 or 8 bits a number, and two floats a column."""

import math

import numpy as np


class Quantizer:
    """A message holds each column's lowest level, then its highest, then the codes.

    With one bit, the levels are the means of the negative numbers and of the others (Seide et al.,
    2014). With more, they are evenly spaced from the column's least number to its greatest.
    """

    def __init__(self, lengths: np.ndarray, bits: int) -> None:
        self.lengths = lengths
        self.bits = bits
        self.size = int(lengths.sum())
        self._starts = np.cumsum(lengths) - lengths
        self._steps = np.float32(2**bits - 1)
        self._shifts = np.arange(0, 8, bits, dtype=np.uint8)
        self._header_bytes = 8 * len(lengths)
        self.bytes = self._header_bytes + math.ceil(self.size * bits / 8)

    def encode(self, values: np.ndarray) -> np.ndarray:
        if not self.size:
            return np.zeros(0, np.uint8)
        if self.bits == 1:
            upper = values >= 0
            low = self._means(values, ~upper)
            high = self._means(values, upper)
            packed = np.packbits(upper, bitorder="little")
        else:
            low, high = (end.reduceat(values, self._starts) for end in (np.minimum, np.maximum))
            span = np.maximum(high - low, np.finfo(np.float32).tiny)
            codes = np.zeros((self.bytes - self._header_bytes, len(self._shifts)), np.uint8)
            shares = (values - self._spread(low)) / self._spread(span)
            codes.reshape(-1)[: self.size] = np.rint(shares * self._steps)
            packed = np.bitwise_or.reduce(codes << self._shifts, axis=1)
        return np.concatenate(
            [np.concatenate([low, high], dtype=np.float32).view(np.uint8), packed]
        )

    def decode(self, message: np.ndarray) -> np.ndarray:
        low, high = message[: self._header_bytes].view(np.float32).reshape(2, len(self.lengths))
        packed = message[self._header_bytes : self.bytes]
        if self.bits == 1:
            codes = np.unpackbits(packed, bitorder="little")
        else:
            codes = (packed[:, None] >> self._shifts & np.uint8(self._steps)).reshape(-1)
        return self._spread(low) + codes[: self.size] * self._spread((high - low) / self._steps)

    def _means(self, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        counts = np.add.reduceat(chosen, self._starts, dtype=np.float32)
        return np.add.reduceat(values * chosen, self._starts) / np.maximum(counts, 1)

    def _spread(self, by_column: np.ndarray) -> np.ndarray:
        return np.repeat(by_column, self.lengths)
