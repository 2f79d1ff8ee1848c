"""Muon's step (Jordan et al., 2024): along the nearest orthogonal matrix to the momentum."""

from collections.abc import Callable, Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.optim.capture import hidden_weights
from thorflow.optim.chain import Group, Link, Passed
from thorflow.optim.flat_velocity import flat_velocity, velocity_variables
from thorflow.optim.tiles import Tiles, indices
from thorflow.parallel.state import Variable
from thorflow.settings import MuonOptions
from thorflow.tensors.flat_buffer import FlatBuffer, Tensors
from thorflow.tensors.primitives import assign

ITERATIONS = 5
# Jordan's coefficients. They are steep at 0, and leave singular values between 0.7 and 1.2.
LINEAR = 3.4445
CUBIC = -4.775
QUINTIC = 2.0315
LEAST_ROW = 0.05
"""Weights whose rows are shorter than this step as if they were this long, and may grow."""
_TINY = 1e-30
_TILE_WIDTH = 128


class OrthogonalDescent(Link):
    """It steps every convolution and dense layer but the last, and passes the other weights on.

    Each weight is a matrix with a row for each output, cut into slabs of `options.rows`.

    With N for a slab's Nesterov momentum, its direction is (N·A⁻¹·Nᵀ)^(−1/2) · N·A⁻¹, where A is I
    unless `whitening` gives it. The step has `rate · trust_ratio` times the slab's length, and
    the slab is then scaled back to that length.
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
        self.is_flat = bool(self.count) and not group.tuned
        if self.is_flat:
            self.velocities = ParameterTuple([flat_velocity(own.weights)])
        else:
            self.velocities = self.weights.clone("velocity", "zeros")
        self.a_inverses = ParameterTuple(self.whitening())
        self.factors = Tensor(own.rate_factors() or [1], ms.float32)
        self.kernel = operators.orthogonal_descend() if group.tuned and self.count else None
        if self.is_flat:
            shapes = [weight.shape for weight in own.weights]
            self.layout = FlatBuffer(shapes)
            width = max((each.shape[1] for each in self.a_inverses), default=_TILE_WIDTH)
            self.tiled = _TiledStep(shapes, self.rows, width, own.rate_factors())
        return others

    def momenta(self) -> list[Parameter]:
        return list(self.velocities)

    def variables(self) -> list[Variable]:
        if self.is_flat:
            return velocity_variables(self.velocities[0], self.weights)
        return super().variables()

    def construct(self, directions: Tensors, scale: Tensor, rate: Tensor, finite: Tensor) -> Passed:
        others = directions[self.count :]
        length = rate * self.trust_ratio
        if self.kernel is not None:
            settings = ops.concat(
                [ops.stack([finite.to(ms.float32), scale, length]), self.constants]
            )
            tensors = self.weights + self.velocities + directions[: self.count] + self.a_inverses
            return others, scale, self.kernel(settings, self.factors, *tensors).reshape(()) > 0
        if self.is_flat:
            old = self.velocities[0]
            gradient = self.layout.pack(directions[: self.count]) * scale
            velocity = old * self.momentum + gradient
            pushed = self.layout.unpack(gradient + velocity * self.momentum)
            moved = self.tiled(self.weights, pushed, self.a_inverses, length, finite)
            assign(self.velocities[0], ops.select(finite, velocity, old))
            self.each(assign, self.weights, moved)
        return others, scale, finite


class _TiledStep(nn.Cell):
    """In standard operators, on all slabs at once: an accelerator waits for each one's launch."""

    def __init__(
        self, shapes: Sequence[tuple[int, ...]], rows: int, width: int, factors: Sequence[float]
    ) -> None:
        super().__init__()
        height = min(rows, max(shape[0] for shape in shapes))
        self.tiles = tiles = Tiles(shapes, height, width)
        self.slabs = indices(tiles.slabs)
        self.blocks = indices(tiles.blocks)
        self.is_inside = Tensor(tiles.is_inside[:, :, None], ms.float32)
        slabs, first_tiles = np.unique(tiles.slabs, return_index=True)
        # A product, since a segment sum's order is not fixed, and ranks would drift apart.
        self.members = Tensor(slabs[:, None] == tiles.slabs, ms.float32)
        least = LEAST_ROW * np.sqrt(tiles.is_inside[first_tiles].sum(1))
        self.least = Tensor(least.reshape(-1, 1, 1), ms.float32)
        self.factors = Tensor(
            np.take(factors, tiles.owners[first_tiles]).reshape(-1, 1, 1), ms.float32
        )
        self.identity = Tensor(np.eye(height), ms.float32)
        self.times_transposed = ops.BatchMatMul(transpose_b=True)
        self.product = ops.MatMul()
        self.each = ops.HyperMap()

    def construct(
        self, weights: Tensors, pushes: Tensors, a_inverses: Tensors, length: Tensor, finite: Tensor
    ) -> Tensors:
        old = self.tiles.pack(weights) * self.is_inside
        whitened = pushed = self.tiles.pack(pushes) * self.is_inside
        if a_inverses:
            blocks = ops.concat(self.each(self._widened, a_inverses))
            whitened = ops.bmm(pushed, ops.gather(blocks, self.blocks, 0))
        gram = self._by_slab(self.times_transposed(pushed, whitened))
        trace = (gram * self.identity).sum((1, 2), keepdims=True)
        root = _inverse_root(gram / ops.maximum(trace, _TINY), self.identity)
        direction = ops.bmm(self._by_tile(root), whitened)
        before = self._length(old)
        step = length * self.factors * ops.maximum(before, self.least) / self._length(direction)
        moved = old - direction * self._by_tile(step.masked_fill(trace <= _TINY, 0.0))
        back = (before / self._length(moved)).masked_fill(before < self.least, 1.0)
        return self.tiles.unpack(ops.select(finite, moved * self._by_tile(back), old), weights)

    def _widened(self, blocks: Tensor) -> Tensor:
        padding = self.tiles.width - blocks.shape[1]
        return ops.Pad(((0, 0), (0, padding), (0, padding)))(blocks) if padding else blocks

    def _by_slab(self, values: Tensor) -> Tensor:
        sums = self.product(self.members, values.reshape(values.shape[0], -1))
        return sums.reshape(-1, values.shape[1], values.shape[2])

    def _by_tile(self, values: Tensor) -> Tensor:
        return ops.gather(values, self.slabs, 0)

    def _length(self, tiles: Tensor) -> Tensor:
        squares = self._by_slab(ops.square(tiles).sum((1, 2), keepdims=True))
        return ops.maximum(ops.sqrt(squares), _TINY)


def _inverse_root(gram: Tensor, identity: Tensor) -> Tensor:
    """Newton–Schulz steps on X, carried out on the much smaller X·Xᵀ."""
    root = identity
    linear = identity * LINEAR
    for iteration in range(ITERATIONS):
        factor = linear + gram * CUBIC + ops.bmm(gram, gram) * QUINTIC
        root = ops.bmm(factor, root) if iteration else factor
        gram = ops.bmm(ops.bmm(factor, gram), factor)
    return root
