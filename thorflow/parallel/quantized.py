"""Sums gradients in a few bits each, and carries what that loses into the next step."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from mindspore import Parameter, Tensor

from thorflow.parallel.collectives import LOCAL, gather, sum_arrays, swap, world
from thorflow.parallel.quantizer import Quantizer
from thorflow.parallel.state import Placement, Variable, array_variables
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
        self._rank, ranks = world()
        self._warm_steps = warm_steps
        self._shapes = [w.shape for w in weights if exchange_dtypes.get(w.name) == LOCAL]
        matrices = (shape if len(shape) > 1 else (1, *shape) for shape in self._shapes)
        lengths = np.concatenate([np.full(m[0], math.prod(m[1:])) for m in matrices])
        # Stripes of about equal bits. A column also sends its two levels, as float32.
        costs = np.cumsum(lengths * bits + 2 * 32)
        cuts = np.searchsorted(costs, costs[-1] * np.arange(1, ranks) / ranks)
        self._stripes = [Quantizer(part, bits) for part in np.split(lengths, cuts)]
        self._cuts = np.cumsum([stripe.size for stripe in self._stripes[:-1]], dtype=int)
        longest = max(stripe.bytes for stripe in self._stripes)
        self._message_bytes = 4 * math.ceil(longest / 4)  # Collectives carry whole floats.
        self._residual = np.zeros(lengths.sum(), np.float32)
        self._stripe_residual = np.zeros(self._stripes[self._rank].size, np.float32)

    def sum_local_gradients(self, step: int, gradients: Tensors, loss_scale: float) -> Tensors:
        flat = np.concatenate([gradient.asnumpy().reshape(-1) for gradient in gradients])
        if step < self._warm_steps:
            (total,) = sum_arrays([flat])
        else:  # Without the loss scale, which may change under the residuals.
            total = self.sum(flat / np.float32(loss_scale)) * np.float32(loss_scale)
        parts = np.split(
            total, np.cumsum([math.prod(shape) for shape in self._shapes[:-1]], dtype=int)
        )
        return tuple(Tensor(p.reshape(shape)) for p, shape in zip(parts, self._shapes, strict=True))

    def sum(self, flat: np.ndarray) -> np.ndarray:
        own = self._stripes[self._rank]
        stripes = self._stripes
        values = np.split(flat, self._cuts)
        residuals = np.split(self._residual, self._cuts)
        received = swap(np.stack(list(map(self._encode, stripes, values, residuals))))
        total = np.sum([own.decode(message) for message in received], axis=0)
        sums = gather(self._encode(own, total, self._stripe_residual))
        return np.concatenate([s.decode(message) for s, message in zip(stripes, sums, strict=True)])

    def variables(self) -> list[Variable]:
        arrays = {"quantized.residual": self._residual, "quantized.stripe": self._stripe_residual}
        return array_variables(arrays, Placement.PER_RANK)

    def _encode(self, stripe: Quantizer, values: np.ndarray, residual: np.ndarray) -> np.ndarray:
        residual += values
        message = stripe.encode(residual)
        residual -= stripe.decode(message)
        return np.pad(message, (0, self._message_bytes - len(message)))
