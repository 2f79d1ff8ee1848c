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
from thorflow.optim.moments import Blocks
from thorflow.optim.tiles import Tiles, indices, taken, unless_in_order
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
        self.groups = tuple(_Tiled(layers, places) for places in alike.values())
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


class _Tiled(nn.Cell):
    """Block-diagonal factors act on each tile of a gradient alone, so two products serve all
    layers. The inverses are 0 where a tile reaches past its matrix."""

    def __init__(self, all_layers: Sequence[Layer], chosen: list[int]) -> None:
        super().__init__()
        layers = [all_layers[place] for place in chosen]
        self.pick = Picker(chosen)
        self.tiles = Tiles([x.weight.shape for x in layers], layers[0].g.width, layers[0].a.width)
        self.owners = indices(np.take(chosen, self.tiles.owners).reshape(-1, 1, 1))
        self.a_blocks = unless_in_order(self.tiles.blocks)
        self.g_blocks = unless_in_order(self.tiles.slabs)

    def construct(
        self, gradients: Tensors, all_a: Tensors, all_g: Tensors, scales: Tensor
    ) -> Tensors:
        gradients = self.pick(gradients)
        a = ops.concat(self.pick(all_a))
        g = ops.concat(self.pick(all_g))
        tiles = self.tiles.pack(gradients)
        factors = ops.gather(scales, self.owners, 0)
        if a.dtype != ms.float32:  # brought to [-1, 1], so that half precision can't overflow
            peaks = ops.amax(ops.abs(tiles), (1, 2), True) + 1e-30
            tiles = (tiles / peaks).to(a.dtype)
            factors = factors * peaks
        tiles = ops.bmm(tiles, taken(a, self.a_blocks))
        tiles = ops.bmm(taken(g, self.g_blocks), tiles)
        return self.tiles.unpack(tiles.to(ms.float32) * factors, gradients)
