"""Sums gradients in a few bits each, and carries what that loses into the next step."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from mindspore import Parameter, Tensor

from thorflow.parallel.collectives import LOCAL, gather, sum_arrays, swap, world
from thorflow.parallel.quantizer import Quantizer
from thorflow.parallel.strategy import Strategy
from thorflow.tensors.flat_buffer import Tensors


class Quantized(Strategy):
    """Each rank sums one stripe of everyone's gradients, and sends that to all, quantised again.

    A column is the weights of one output, or a whole vector. It runs on the host.
    """

    def __init__(
        self,
        weights: Sequence[Parameter],
        exchange_dtypes: Mapping[str, str],
        bits: int,
        warm_steps: int = 0,
    ) -> None:
        super().__init__(exchange_dtypes)
        (self._rank, ranks), self._warm_steps = world(), warm_steps
        self._shapes = [w.shape for w in weights if exchange_dtypes.get(w.name) == LOCAL]
        matrices = (shape if len(shape) > 1 else (1, *shape) for shape in self._shapes)
        lengths = np.concatenate([np.full(m[0], math.prod(m[1:])) for m in matrices])
        costs = np.cumsum(lengths * bits + 64)
        cuts = np.searchsorted(costs, costs[-1] * np.arange(1, ranks) / ranks)
        self._stripes = [Quantizer(part, bits) for part in np.split(lengths, cuts)]
        self._cuts = np.cumsum([stripe.size for stripe in self._stripes[:-1]], dtype=int)
        self._message_bytes = 4 * -(-max(stripe.bytes for stripe in self._stripes) // 4)
        self._residual = np.zeros(lengths.sum(), np.float32)
        self._stripe_residual = np.zeros(self._stripes[self._rank].size, np.float32)

    def complete(self, step: int, kept: Tensors, loss_scale: float) -> Tensors:
        flat = np.concatenate([gradient.asnumpy().reshape(-1) for gradient in kept])
        if step < self._warm_steps:
            (total,) = sum_arrays([flat])
        else:  # Without the loss scale, which may change under the residuals.
            total = self.sum(flat / np.float32(loss_scale)) * np.float32(loss_scale)
        parts = np.split(
            total, np.cumsum([math.prod(shape) for shape in self._shapes[:-1]], dtype=int)
        )
        return tuple(Tensor(p.reshape(shape)) for p, shape in zip(parts, self._shapes, strict=True))

    def sum(self, flat: np.ndarray) -> np.ndarray:
        own, stripes = self._stripes[self._rank], self._stripes
        pieces = zip(
            stripes, *(np.split(v, self._cuts) for v in (flat, self._residual)), strict=True
        )
        received = swap(np.stack([self._encode(*piece) for piece in pieces]))
        total = np.sum([own.decode(message) for message in received], axis=0)
        sums = gather(self._encode(own, total, self._stripe_residual))
        return np.concatenate([s.decode(message) for s, message in zip(stripes, sums, strict=True)])

    def own_state(self) -> dict[str, np.ndarray]:
        return {"quantized.residual": self._residual, "quantized.stripe": self._stripe_residual}

    def _encode(self, stripe: Quantizer, values: np.ndarray, residual: np.ndarray) -> np.ndarray:
        residual += values
        message = stripe.encode(residual)
        residual -= stripe.decode(message)
        return np.pad(message, (0, self._message_bytes - len(message)))
