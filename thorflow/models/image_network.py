"""What the networks of all families share: a stem, stages that can be frozen, and a head."""

import math
from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.layers.standard import Layers, Norm
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.parameters import overwrite


class Blocks(nn.Cell):
    """Runs cells that another cell owns. A `SequentialCell` would rename their parameters."""

    def __init__(self, blocks: Sequence[nn.Cell]) -> None:
        super().__init__(auto_prefix=False)
        self.blocks = nn.CellList(list(blocks), auto_prefix=False)

    def construct(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x


class ImageNetwork(nn.Cell):
    """Maps channels-last images to logits. A subclass makes its cells, and then `declare`s them."""

    def declare(
        self,
        stem: Sequence[nn.Cell],
        stages: Sequence[nn.Cell],
        widths: Sequence[int],
        top: Sequence[nn.Cell],
    ) -> None:
        """The cells run in this order. `widths` are the channels that each stage gives."""
        self.stem_cells = tuple(stem)
        self.stage_cells = tuple(stages)
        self.widths = tuple(widths)
        self.top_cells = tuple(top)
        self.frozen_stages = 0

    def construct(self, images: Tensor) -> Tensor:
        x = self.feature_maps(images)[-1]
        for cell in self.top_cells:
            x = cell(x)
        return x

    def feature_maps(self, x: Tensor) -> Tensors:
        """Each stage's output."""
        for cell in self.stem_cells:
            x = cell(x)
        maps: Tensors = ()
        for index in range(len(self.stage_cells)):
            x = self.stage_cells[index](x)
            if index < self.frozen_stages:
                x = ops.stop_gradient(x)
            maps = (*maps, x)
        return maps

    def frozen_cells(self) -> list[nn.Cell]:
        return [*self.stem_cells, *self.stage_cells[: self.frozen_stages]]

    def learning_cells(self) -> list[nn.Cell]:
        """They follow the frozen ones, and end with the last layer."""
        return [*self.stage_cells[self.frozen_stages :], *self.top_cells]

    def pyramid(self, images: Tensor) -> Tensors:
        """For a detector: maps with strides of 8, 16 and 32, and the last three `widths`."""
        return self.feature_maps(images)[-3:]

    def initialize(self, seed: int, zero_residual: bool = False, kaiming: bool = False) -> None:
        initialize(self, seed, kaiming)
        for weight in self.trainable_params() if zero_residual else ():
            if weight.name.endswith(".gamma"):  # the scale of a branch
                overwrite(weight, np.full(weight.shape, 1e-6, np.float32))

    def freeze(self, stages: int) -> None:
        self.frozen_stages = min(stages, len(self.stage_cells))
        for part in (*self.stem_cells, *self.stage_cells[:stages]) if stages else ():
            for parameter in part.get_parameters():
                parameter.requires_grad = False
            for _, cell in part.cells_and_names():
                if isinstance(cell, Norm):
                    cell.frozen = True

    def recompute_blocks(self) -> None:
        for stage in self.stage_cells:
            for block in getattr(stage, "blocks", stage).cells():
                block.recompute()

    def fuse(self, layers: Layers, keeps_stages: bool = False) -> None:
        """Puts faster cells in the place of the stem and stages, if it has any. It comes last."""


def initialize(network: nn.Cell, seed: int, kaiming: bool = False) -> None:
    """Draws the weights with NumPy, so that a seed gives the same network on every device."""
    random = np.random.default_rng(seed)
    for weight in network.trainable_params():
        if kaiming and weight.ndim == 4:
            spread = math.sqrt(2 * weight.shape[1] / weight.size)
            overwrite(weight, random.standard_normal(weight.shape, np.float32) * np.float32(spread))
        elif weight.ndim > 1:
            values = random.random(weight.shape, np.float32) * 2 - 1
            overwrite(weight, values / np.float32(math.sqrt(math.prod(weight.shape[1:]))))
