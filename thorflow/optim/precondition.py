"""Applies the block inverses to the gradients of all layers."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.optim.capture import Layer
from thorflow.optim.moments import Blocks, pad_last_axis
from thorflow.tensors.flat_buffer import Picker, Tensors


class Preconditioner(nn.Cell):
    """∇W → scale · G⁻¹ · ∇W · A⁻¹. Each inverse is kept divided by its largest entry, which lets
    half precision hold it; the float32 `scales` carry those entries and 1/T.

    Layers whose blocks are equally wide share their products. One-sided layers come first, and
    their gradients pass unchanged.
    """

    def __init__(self, layers: Sequence[Layer], dtype: Any, tuned: bool) -> None:
        super().__init__(auto_prefix=False)

        def inverse(layer: Layer, name: str, blocks: Blocks) -> Parameter:
            # Muon's iteration needs a positive definite product, which rounding would spoil.
            own_dtype = ms.float32 if layer.one_sided else dtype
            zeros = Tensor(np.zeros(blocks.shape, np.float32), own_dtype)
            return Parameter(zeros, f"thor.{layer.weight.name}.{name}_inverse")

        self.a_inverses = ParameterTuple(inverse(layer, "a", layer.a) for layer in layers)
        self.g_inverses = ParameterTuple(inverse(layer, "g", layer.g) for layer in layers)
        self.scales = Parameter(np.zeros(len(layers), np.float32), "thor.scales")
        self.passed = sum(layer.one_sided for layer in layers)
        rest = layers[self.passed :]
        has_kernel = rest and tuned and dtype == ms.float32
        self.kernel = operators.precondition(len(rest)) if has_kernel else None
        alike = defaultdict(list)
        for place, layer in enumerate([] if has_kernel else rest, self.passed):
            alike[layer.g.width, layer.a.width].append(place)
        self.groups = tuple(_Tiles(layers, places) for places in alike.values())
        grouped = [*range(self.passed), *itertools.chain(*alike.values())]
        self.in_order = Picker(np.argsort(grouped).tolist()) if alike else None

    def construct(self, gradients: Tensors) -> Tensors:
        first = self.passed
        results = gradients[:first]
        if self.kernel is not None:
            tensors = gradients[first:] + self.a_inverses[first:] + self.g_inverses[first:]
            return results + tuple(self.kernel(self.scales[first:], *tensors))
        for group in self.groups:
            results = results + group(gradients, self.a_inverses, self.g_inverses, self.scales)
        return results if self.in_order is None else self.in_order(results)


class _Tiles(nn.Cell):
    """Block-diagonal factors act on each tile of a gradient alone. So the tiles of all layers make
    one batch, and two products serve them. Tiles are gathered by whole rows, which is fast."""

    def __init__(self, all_layers: Sequence[Layer], chosen: list[int]) -> None:
        super().__init__()
        layers = [all_layers[place] for place in chosen]
        height, self.width = layers[0].g.width, layers[0].a.width
        self.height = height
        self.pick = Picker(chosen)
        self.paddings = tuple(layer.a.padding for layer in layers)
        self.sizes = tuple(layer.g.dimension * layer.a.count for layer in layers)
        rows = []
        owners = []
        a_blocks = []
        g_blocks = []
        first_row = first_a = first_g = 0
        for owner, layer in enumerate(layers):
            for down, across in itertools.product(range(layer.g.count), range(layer.a.count)):
                outputs = np.arange(down * height, (down + 1) * height)
                places = first_row + outputs * layer.a.count + across
                rows.append(np.where(outputs < layer.g.dimension, places, -1))
                owners.append(chosen[owner])
                a_blocks.append(first_a + across)
                g_blocks.append(first_g + down)
            first_row += self.sizes[owner]
            first_a += layer.a.count
            first_g += layer.g.count
        places = np.stack(rows)
        # The inverses are 0 where a tile reaches past its matrix, so any of its rows will do there.
        self.into_tiles = _unless_in_order(np.where(places < 0, places[:, :1], places).ravel())
        is_padded = first_row < places.size
        out_of_tiles = np.argsort(places.ravel())[-first_row:]
        self.out_of_tiles = _indices(out_of_tiles) if is_padded else _unless_in_order(out_of_tiles)
        self.owners = _indices(np.reshape(owners, (-1, 1, 1)))
        self.a_blocks = _unless_in_order(a_blocks)
        self.g_blocks = _unless_in_order(g_blocks)
        self.each = ops.HyperMap()
        self.split = ops.auto_generate.SplitWithSize()

    def construct(
        self, gradients: Tensors, all_a: Tensors, all_g: Tensors, scales: Tensor
    ) -> Tensors:
        gradients = self.pick(gradients)
        a = ops.concat(self.pick(all_a))
        g = ops.concat(self.pick(all_g))
        rows = ops.concat(self.each(self._as_rows, gradients, self.paddings))
        tiles = _taken(rows, self.into_tiles).reshape(-1, self.height, self.width)
        factors = ops.gather(scales, self.owners, 0)
        if a.dtype != ms.float32:  # brought to [-1, 1], so that half precision can't overflow
            peaks = ops.amax(ops.abs(tiles), (1, 2), True) + 1e-30
            tiles = (tiles / peaks).to(a.dtype)
            factors = factors * peaks
        tiles = ops.bmm(tiles, _taken(a, self.a_blocks))
        tiles = ops.bmm(_taken(g, self.g_blocks), tiles)
        rows = (tiles.to(ms.float32) * factors).reshape(-1, self.width)
        parts = self.split(_taken(rows, self.out_of_tiles), self.sizes, 0)
        return tuple(self.each(_as_weight, parts, gradients, self.paddings))

    def _as_rows(self, gradient: Tensor, padding: int) -> Tensor:
        if padding:
            gradient = ops.Pad(((0, 0), (0, padding)))(gradient.reshape(gradient.shape[0], -1))
        return gradient.reshape(-1, self.width)


def _as_weight(rows: Tensor, like: Tensor, padding: int) -> Tensor:
    if padding:
        matrix = rows.reshape(like.shape[0], -1)
        rows = matrix[:, : matrix.shape[1] - padding]
    return rows.reshape(like.shape)


def _taken(x: Tensor, indices: Tensor | None) -> Tensor:
    return x if indices is None else ops.gather(x, indices, 0)


def _unless_in_order(values: Any) -> Tensor | None:
    return None if np.array_equal(values, np.arange(len(values))) else _indices(values)


def _indices(values: Any) -> Tensor:
    return Tensor(np.asarray(values, np.int32))


def times_blocks_transposed(matrices: Tensor, blocks: Tensor) -> Tensor:
    """(M · B)ᵀ for each matrix M and its symmetric, block-diagonal B."""
    layers, rows, columns = matrices.shape
    width = blocks.shape[-1]
    padded = pad_last_axis(matrices, blocks.shape[0] // layers * width - columns)
    parts = padded.transpose(0, 2, 1).reshape(-1, width, rows)
    return ops.bmm(blocks, parts).reshape(layers, -1, rows)[:, :columns]
