"""FTRL, Adam, quantising and block momentum in plain float64 NumPy, as their papers give them."""

import numpy as np
from scipy.linalg import hadamard


class Ftrl:
    def __init__(self, rate, l1, l2, accumulator):
        self.rate, self.l1, self.l2, self.n, self.z = rate, l1, l2, accumulator, 0

    def step(self, w, g):
        n = self.n + g**2
        self.z = self.z + g - (np.sqrt(n) - np.sqrt(self.n)) / self.rate * w
        self.n = n
        shrunk = (np.sign(self.z) * self.l1 - self.z) / (np.sqrt(n) / self.rate + 2 * self.l2)
        return np.where(np.abs(self.z) > self.l1, shrunk, 0)


class Adam:
    def __init__(self, rate):
        self.rate, self.m, self.v, self.t = rate, 0, 0, 0

    def step(self, w, g):
        self.m, self.v, self.t = 0.9 * self.m + 0.1 * g, 0.999 * self.v + 0.001 * g**2, self.t + 1
        size = self.rate * np.sqrt(1 - 0.999**self.t) / (1 - 0.9**self.t)
        return w - size * self.m / (np.sqrt(self.v) + 1e-8)


class AdamW:
    def __init__(self, epsilon):
        self.epsilon, self.m, self.v, self.t = epsilon, 0, 0, 0

    def step(self, w, g, rate, decay):
        self.m, self.v, self.t = 0.9 * self.m + 0.1 * g, 0.999 * self.v + 0.001 * g**2, self.t + 1
        m, v = self.m / (1 - 0.9**self.t), self.v / (1 - 0.999**self.t)
        return w - rate * (m / (np.sqrt(v) + self.epsilon) + decay * w)


def quantized(x, bits, seed):
    """EDEN, a block at a time, with the whole rotation matrix."""
    signs = np.random.default_rng(seed).choice([-1, 1], 256)
    rotation = hadamard(256) / 16 * signs
    spacing = {1: 1.596, 2: 0.9957, 4: 0.3352, 8: 0.0308}[bits]
    levels = spacing * (np.arange(2**bits) - (2**bits - 1) / 2)
    sent = []
    for block in np.pad(x, (0, -len(x) % 256)).reshape(-1, 256):
        y = rotation @ block
        nearest = levels[np.abs(y[:, None] * 16 / np.linalg.norm(y) - levels).argmin(1)]
        sent += list(rotation.T @ nearest * (y @ y) / (y @ nearest))
    return np.array(sent[: len(x)])


class Feedback:
    """Quantises a vector, and remembers what was lost."""

    def __init__(self, bits):
        self.bits, self.residual = bits, 0

    def send(self, gradient, seed):
        x = gradient + self.residual
        sent = quantized(x, self.bits, seed)
        self.residual = x - sent
        return sent


class BlockMomentum:
    def __init__(self, weights, momentum, rate, nesterov):
        self.previous, self.v, self.settings = weights, 0, (momentum, rate, nesterov)

    def merge(self, by_rank):
        momentum, rate, nesterov = self.settings
        self.v = momentum * self.v + (1 - momentum) * rate * sum(self.previous - w for w in by_rank)
        self.previous = self.previous - self.v - (momentum * self.v if nesterov else 0)
        return self.previous
