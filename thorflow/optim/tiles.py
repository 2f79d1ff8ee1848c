"""Many weights as one batch of equal tiles, so that a few large products serve them all."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.tensors.flat_buffer import Tensors


class Tiles(nn.Cell):
    """A weight is a matrix with a row for each output. Tiles are gathered by whole rows, which is
    fast. Past a matrix's last column a tile has zeros, and past its last row copies of a row.

    For each tile, `owners` has its weight, `slabs` its row of tiles and `blocks` its column of
    tiles, counted through all weights. `is_inside` says which of its rows are the matrix's own.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]], height: int, width: int) -> None:
        super().__init__()
        self.height = height
        self.width = width
        self.paddings = tuple(-math.prod(shape[1:]) % width for shape in shapes)
        rows = []
        places = []
        sizes: list[int] = []
        first_slab = first_block = 0
        for owner, (outputs, *rest) in enumerate(shapes):
            slabs = math.ceil(outputs / height)
            blocks = math.ceil(math.prod(rest) / width)
            for down, across in itertools.product(range(slabs), range(blocks)):
                own = np.arange(down * height, (down + 1) * height)
                rows.append(np.where(own < outputs, sum(sizes) + own * blocks + across, -1))
                places.append((owner, first_slab + down, first_block + across))
            sizes.append(outputs * blocks)
            first_slab += slabs
            first_block += blocks
        self.sizes = tuple(sizes)
        self.owners, self.slabs, self.blocks = np.transpose(places)
        order = np.stack(rows)
        self.is_inside = order >= 0
        self.into_tiles = unless_in_order(np.where(self.is_inside, order, order[:, :1]).ravel())
        back = np.argsort(order.ravel())[-sum(sizes) :]
        self.out_of_tiles = unless_in_order(back) if self.is_inside.all() else indices(back)
        self.each = ops.HyperMap()
        self.split = ops.auto_generate.SplitWithSize()

    def pack(self, tensors: Tensors) -> Tensor:
        rows = ops.concat(self.each(self._as_rows, tensors, self.paddings))
        return taken(rows, self.into_tiles).reshape(-1, self.height, self.width)

    def unpack(self, tiles: Tensor, like: Tensors) -> Tensors:
        parts = self.split(taken(tiles.reshape(-1, self.width), self.out_of_tiles), self.sizes, 0)
        return tuple(self.each(_as_weight, parts, like, self.paddings))

    def _as_rows(self, tensor: Tensor, padding: int) -> Tensor:
        if padding:
            tensor = ops.Pad(((0, 0), (0, padding)))(tensor.reshape(tensor.shape[0], -1))
        return tensor.reshape(-1, self.width)


def _as_weight(rows: Tensor, like: Tensor, padding: int) -> Tensor:
    if padding:
        matrix = rows.reshape(like.shape[0], -1)
        rows = matrix[:, : matrix.shape[1] - padding]
    return rows.reshape(like.shape)


def taken(x: Tensor, places: Tensor | None) -> Tensor:
    return x if places is None else ops.gather(x, places, 0)


def unless_in_order(values: Any) -> Tensor | None:
    return None if np.array_equal(values, np.arange(len(values))) else indices(values)


def indices(values: Any) -> Tensor:
    return Tensor(np.asarray(values, np.int32))
