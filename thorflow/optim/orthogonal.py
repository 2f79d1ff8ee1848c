"""Muon's step (Jordan et al., 2024): along the nearest orthogonal matrix to the momentum."""

import itertools
import math
from collections.abc import Callable, Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.optim.capture import hidden_weights
from thorflow.optim.chain import Group, Link, Passed
from thorflow.optim.precondition import times_blocks_transposed
from thorflow.settings import MuonOptions
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import assign, unstack

ITERATIONS = 5
# Jordan's coefficients. They are steep at 0, and leave singular values between 0.7 and 1.2.
LINEAR = 3.4445
CUBIC = -4.775
QUINTIC = 2.0315
LEAST_ROW = 0.05
"""Weights whose rows are shorter than this step as if they were this long, and may grow."""
_TINY = 1e-30


class OrthogonalDescent(Link):
    """It steps every convolution and dense layer but the last, and passes the other weights on.

    Each weight is a matrix with a row for each output, cut into slabs of `options.rows`.

    With N for a slab's Nesterov momentum, its direction is (N·A⁻¹·Nᵀ)^(−1/2) · N·A⁻¹, where A is I
    unless `whitening` gives it. The step has `rate · trust_ratio` times the slab's length, and
    the slab is then scaled back to that length. Neighbouring weights of one shape share products.
    """

    def __init__(self, options: MuonOptions, whitening: Callable[[], Tensors] = tuple) -> None:
        super().__init__()
        self.whitening = whitening
        self.trust_ratio = options.trust_ratio
        self.momentum = options.momentum
        self.rows = options.rows
        constants = options.momentum, options.rows, ITERATIONS, LINEAR, CUBIC, QUINTIC, LEAST_ROW
        self.constants = Tensor(constants, ms.float32)
        self.each = ops.HyperMap()

    def first(self, network: nn.Cell, weights: Sequence[Parameter]) -> Sequence[Parameter]:
        hidden = hidden_weights(network, {weight.name for weight in weights})
        self.count = len(hidden)
        return sorted(hidden, key=lambda weight: weight.shape)

    def init(self, group: Group) -> Group:
        own, others = group.split(self.count)
        self.weights = ParameterTuple(own.weights)
        self.velocities = self.weights.clone("velocity", "zeros")
        self.a_inverses = ParameterTuple(self.whitening())
        self.factors = Tensor(own.rate_factors() or [1], ms.float32)
        self.kernel = operators.orthogonal_descend() if group.tuned and self.count else None
        runs = [len(list(run)) for _, run in itertools.groupby(w.shape for w in own.weights)]
        self.groups = tuple(itertools.pairwise(itertools.accumulate(runs, initial=0)))
        return others

    def momenta(self) -> list[Parameter]:
        return list(self.velocities)

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        others = directions[self.count :]
        length = rate * self.trust_ratio
        if self.kernel is not None:
            settings = ops.concat(
                [ops.stack([finite.to(ms.float32), scale, length]), self.constants]
            )
            tensors = self.weights + self.velocities + directions[: self.count] + self.a_inverses
            return others, scale, self.kernel(settings, self.factors, *tensors).reshape(()) > 0
        for start, stop in self.groups:
            weights = ops.stack(self.weights[start:stop])
            old = ops.stack(self.velocities[start:stop])
            gradient = ops.stack(directions[start:stop]) * scale
            velocities = old * self.momentum + gradient
            pushed = (gradient + velocities * self.momentum).reshape(stop - start, old.shape[1], -1)
            whitened = pushed
            if self.a_inverses:
                blocks = ops.concat(self.a_inverses[start:stop])
                whitened = times_blocks_transposed(pushed, blocks).transpose(0, 2, 1)
            lengths = length * self.factors[start:stop]
            moved = _step(weights, pushed, whitened, lengths, min(self.rows, old.shape[1]))
            kept = ops.select(finite, velocities, old)
            self.each(assign, self.velocities[start:stop], unstack(kept))
            self.each(assign, self.weights[start:stop], unstack(ops.select(finite, moved, weights)))
        return others, scale, finite


def _step(weights: Tensor, pushed: Tensor, whitened: Tensor, lengths: Tensor, rows: int) -> Tensor:
    """For a stack of layers."""
    layers, outputs, columns = pushed.shape
    slabs = _slabs(weights.reshape(pushed.shape), rows)
    whitened = _slabs(whitened, rows)
    gram = ops.matmul(_slabs(pushed, rows), whitened.transpose(0, 1, 3, 2))
    identity = _identity(rows)
    trace = (gram * identity).sum((2, 3), keepdims=True)
    direction = ops.matmul(_inverse_root(gram / ops.maximum(trace, _TINY), identity), whitened)
    before = _length(slabs)
    least = _least_lengths(outputs, rows)
    step = lengths.reshape(-1, 1, 1, 1) * ops.maximum(before, least) / _length(direction)
    moved = slabs - direction * step.masked_fill(trace <= _TINY, 0.0)
    moved = moved * (before / _length(moved)).masked_fill(before < least, 1.0)
    return moved.reshape(layers, -1, columns)[:, :outputs].reshape(weights.shape)


def _inverse_root(gram: Tensor, identity: Tensor) -> Tensor:
    """Newton–Schulz steps on X, carried out on the much smaller X·Xᵀ."""
    root = identity
    for iteration in range(ITERATIONS):
        factor = identity * LINEAR + gram * CUBIC + ops.matmul(gram, gram) * QUINTIC
        root = ops.matmul(factor, root) if iteration else factor
        gram = ops.matmul(ops.matmul(factor, gram), factor)
    return root


def _slabs(matrices: Tensor, rows: int) -> Tensor:
    layers, outputs, columns = matrices.shape
    if outputs % rows:
        zeros = ops.zeros((layers, -outputs % rows, columns), matrices.dtype)
        matrices = ops.concat((matrices, zeros), 1)
    return matrices.reshape(layers, -1, rows, columns)


def _length(slabs: Tensor) -> Tensor:
    return ops.maximum(ops.sqrt(ops.square(slabs).sum((2, 3), keepdims=True)), _TINY)


@ops.constexpr
def _identity(rows: int) -> Tensor:
    return Tensor(np.eye(rows, dtype=np.float32))


@ops.constexpr
def _least_lengths(outputs: int, rows: int) -> Tensor:
    counts = [min(rows, outputs - first) for first in range(0, outputs, rows)]
    return Tensor([[[LEAST_ROW * math.sqrt(count)]] for count in counts], ms.float32)
