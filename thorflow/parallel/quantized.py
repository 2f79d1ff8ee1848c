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

    Rounding is unbiased, so a residual is noise alone. If it held a part of the gradient, that part
    would arrive a step late, which momentum does not bear. It runs on the host.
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
        size = sum(map(math.prod, self._shapes))
        self._stripes = ranks, math.ceil(size / ranks)
        self._quantizer = Quantizer(self._stripes[1], bits)
        self._padded_residual = np.zeros(self._stripes, np.float32)
        self._residual = self._padded_residual.reshape(-1)[:size]

    def sum_local_gradients(self, step: int, gradients: Tensors, loss_scale: float) -> Tensors:
        flat = np.concatenate([gradient.asnumpy().reshape(-1) for gradient in gradients])
        if step < self._warm_steps:
            (total,) = sum_arrays([flat])
        else:  # Without the loss scale, which may change under the residuals.
            total = self.sum(step, flat / np.float32(loss_scale)) * np.float32(loss_scale)
        parts = np.split(
            total, np.cumsum([math.prod(shape) for shape in self._shapes[:-1]], dtype=int)
        )
        return tuple(Tensor(p.reshape(shape)) for p, shape in zip(parts, self._shapes, strict=True))

    def sum(self, step: int, flat: np.ndarray) -> np.ndarray:
        """A seed names the step, the sender and the stripe, so no two errors are alike."""
        me = self._rank
        stripes = self._padded_residual
        decode = self._quantizer.decode
        others = [rank for rank in range(len(stripes)) if rank != me]
        self._residual += flat
        sent = {rank: self._send(stripes[rank], (step, me, rank)) for rank in others}
        nothing = np.zeros_like(sent[others[0]])
        received = swap(np.stack([sent.get(rank, nothing) for rank in range(len(stripes))]))
        for rank in others:
            stripes[me] += decode(received[rank], (step, rank, me))
        sums = gather(self._send(stripes[me], (step, me, me)))
        # A checkpoint holds no padding, so its residual must not reach the next step.
        stripes.reshape(-1)[len(flat) :] = 0
        parts = [decode(message, (step, rank, rank)) for rank, message in enumerate(sums)]
        return np.concatenate(parts)[: len(flat)]

    def variables(self) -> list[Variable]:
        return array_variables({"quantized.residual": self._residual}, Placement.PER_RANK)

    def _send(self, values: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        """It leaves in `values` what the message lacks."""
        message = self._quantizer.encode(values, seed)
        values -= self._quantizer.decode(message, seed)
        return message
