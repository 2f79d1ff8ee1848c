"""What the networks of all families share: a stem, stages that can be frozen, and a head."""

import math
from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.layers.standard import Layers, Norm
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.parameters import overwrite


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
        self.stem = tuple(stem)
        self.stages = tuple(stages)
        self.widths = tuple(widths)
        self.top = tuple(top)
        self.frozen_stages = 0

    def construct(self, images: Tensor) -> Tensor:
        x = self.feature_maps(images)[-1]
        for cell in self.top:
            x = cell(x)
        return x

    def feature_maps(self, x: Tensor) -> Tensors:
        """Each stage's output."""
        for cell in self.stem:
            x = cell(x)
        maps: Tensors = ()
        for index in range(len(self.stages)):
            x = self.stages[index](x)
            if index < self.frozen_stages:
                x = ops.stop_gradient(x)
            maps = (*maps, x)
        return maps

    def initialize(self, seed: int, zero_residual: bool = False, kaiming: bool = False) -> None:
        initialize(self, seed, kaiming)

    def freeze(self, stages: int) -> None:
        self.frozen_stages = min(stages, len(self.stages))
        for part in (*self.stem, *self.stages[:stages]) if stages else ():
            for parameter in part.get_parameters():
                parameter.requires_grad = False
            for _, cell in part.cells_and_names():
                if isinstance(cell, Norm):
                    cell.frozen = True

    def recompute_blocks(self) -> None:
        for stage in self.stages:
            for block in stage.cells():
                block.recompute()

    def fuse(self, layers: Layers, keeps_stages: bool = False) -> None:
        """Puts faster cells in the place of `stem` and `stages`, if it has any. It comes last."""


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
