"""ConvNeXt (Liu et al., 2022), with timm's parameter names."""

import numpy as np
from mindspore import Parameter, Tensor, nn

from thorflow.layers.standard import Layers
from thorflow.models.families.convnext import Stages
from thorflow.models.image_network import ImageNetwork

EPSILON = 1e-6


class ChannelNorm(nn.Cell):
    """Layer norm over the channels of a map in the layers' own layout."""

    def __init__(self, layers: Layers, channels: int) -> None:
        super().__init__(auto_prefix=False)
        self.to_tokens = layers.to_tokens()
        self.norm = layers.layer_norm(channels, EPSILON)
        self.from_tokens = layers.from_tokens()
        # So that they are named after this cell, as timm's are.
        self.weight = self.norm.weight
        self.bias = self.norm.bias

    def construct(self, x: Tensor) -> Tensor:
        return self.from_tokens(self.norm(self.to_tokens(x)))


class Block(nn.Cell):
    def __init__(self, layers: Layers, width: int) -> None:
        super().__init__()
        self.gamma = Parameter(np.ones(width, np.float32))
        self.conv_dw = layers.depthwise(width, 7)
        self.norm = layers.layer_norm(width, EPSILON)
        self.mlp = layers.perceptron(width, 4 * width)
        self.add = layers.scaled_sum(width)
        self.to_tokens = layers.to_tokens()
        self.from_tokens = layers.from_tokens()

    def construct(self, x: Tensor) -> Tensor:
        branch = self.mlp(self.norm(self.to_tokens(self.conv_dw(x))))
        return self.from_tokens(self.add(self.to_tokens(x), branch, self.gamma))


class Stage(nn.Cell):
    def __init__(self, layers: Layers, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.downsample = None
        if inputs != width:
            halve = layers.patches(inputs, width, 2)
            self.downsample = nn.SequentialCell(ChannelNorm(layers, inputs), halve)
        self.blocks = nn.SequentialCell([Block(layers, width) for _ in range(depth)])

    def construct(self, x: Tensor) -> Tensor:
        return self.blocks(x if self.downsample is None else self.downsample(x))


class Head(nn.Cell):
    def __init__(self, layers: Layers, width: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.pool = layers.mean_pool()
        self.norm = layers.layer_norm(width, EPSILON)
        self.fc = layers.dense(width, outputs, bias)


class ConvNeXt(ImageNetwork):
    def __init__(self, design: Stages, outputs: int, layers: Layers, bias: bool = True) -> None:
        super().__init__()
        first, *_, last = design.widths
        self.entry = layers.entry()
        self.stem = nn.SequentialCell(layers.patches(3, first, 4), ChannelNorm(layers, first))
        shapes = zip((first, *design.widths), design.widths, design.depths, strict=False)
        self.stages = nn.SequentialCell([Stage(layers, *shape) for shape in shapes])
        self.head = head = Head(layers, last, outputs, bias)
        top = [head.pool, head.norm, head.fc]
        self.declare([self.entry, self.stem], list(self.stages), design.widths, top)
