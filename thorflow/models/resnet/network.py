"""ResNets (He et al., 2016), with torchvision's parameter names and stride on the 3×3 layer."""

import math
from dataclasses import dataclass

import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.layers.standard import Layers, Norm, Residual, Unit
from thorflow.tensors.parameters import overwrite


def _shortcut(layers: Layers, inputs: int, outputs: int, stride: int, kind: str) -> nn.Cell | None:
    if stride == 1 and inputs == outputs and kind != "C":
        return None
    if kind == "A":
        return layers.widen(outputs - inputs, stride)
    return nn.SequentialCell(layers.conv(inputs, outputs, 1, stride), layers.norm(outputs, False))


class BasicBlock(nn.Cell):
    expansion = 1

    def __init__(self, layers: Layers, inputs: int, width: int, stride: int, shortcut: str) -> None:
        super().__init__()
        self.conv1 = layers.conv(inputs, width, 3, stride)
        self.bn1 = layers.norm(width, True)
        self.conv2 = layers.conv(width, width, 3)
        self.bn2 = layers.norm(width, True)
        self.downsample = _shortcut(layers, inputs, width, stride, shortcut)

    def last_norm(self) -> nn.Cell:
        return self.bn2

    def branch(self) -> list[Unit]:
        return [Unit(self.conv1, self.bn1), Unit(self.conv2, self.bn2)]

    def construct(self, x: Tensor) -> Tensor:
        y = self.conv2(self.bn1(self.conv1(x)))
        return self.bn2(y, x if self.downsample is None else self.downsample(x))


class Bottleneck(nn.Cell):
    expansion = 4

    def __init__(self, layers: Layers, inputs: int, width: int, stride: int, shortcut: str) -> None:
        super().__init__()
        self.conv1 = layers.conv(inputs, width, 1)
        self.bn1 = layers.norm(width, True)
        self.conv2 = layers.conv(width, width, 3, stride)
        self.bn2 = layers.norm(width, True)
        self.conv3 = layers.conv(width, 4 * width, 1)
        self.bn3 = layers.norm(4 * width, True)
        self.downsample = _shortcut(layers, inputs, 4 * width, stride, shortcut)

    def last_norm(self) -> nn.Cell:
        return self.bn3

    def branch(self) -> list[Unit]:
        return [Unit(self.conv1, self.bn1), Unit(self.conv2, self.bn2), Unit(self.conv3, self.bn3)]

    def construct(self, x: Tensor) -> Tensor:
        y = self.conv3(self.bn2(self.conv2(self.bn1(self.conv1(x)))))
        return self.bn3(y, x if self.downsample is None else self.downsample(x))


def _residual(block: BasicBlock | Bottleneck) -> Residual:
    projection = None if block.downsample is None else Unit(*block.downsample)
    return Residual(block.branch(), has_shortcut=True, projection=projection)


@dataclass(frozen=True)
class Design:
    block: type[BasicBlock] | type[Bottleneck]
    depths: tuple[int, ...]
    for_small_images: bool = False


DESIGNS = {
    "resnet18": Design(BasicBlock, (2, 2, 2, 2)),
    "resnet34": Design(BasicBlock, (3, 4, 6, 3)),
    "resnet50": Design(Bottleneck, (3, 4, 6, 3)),
    "resnet101": Design(Bottleneck, (3, 4, 23, 3)),
    "resnet152": Design(Bottleneck, (3, 8, 36, 3)),
    **{f"resnet{6 * n + 2}": Design(BasicBlock, (n, n, n), True) for n in (3, 5, 9, 18)},
}


class ResNet(nn.Cell):
    """Maps channels-last images to logits."""

    def __init__(
        self, design: Design, outputs: int, layers: Layers, shortcut: str = "B", bias: bool = True
    ) -> None:
        super().__init__()
        first, size, stride = (16, 3, 1) if design.for_small_images else (64, 7, 2)
        self.entry = layers.entry()
        self.conv1 = layers.conv(3, first, size, stride)
        self.bn1 = layers.norm(first, True)
        self.maxpool = None if design.for_small_images else layers.max_pool()
        channels = first
        for stage, depth in enumerate(design.depths):
            blocks = []
            for index in range(depth):
                width, stride = first * 2**stage, 2 if stage and not index else 1
                blocks.append(design.block(layers, channels, width, stride, shortcut))
                channels = width * design.block.expansion
            setattr(self, f"layer{stage + 1}", nn.SequentialCell(blocks))
        self.has_fourth_stage = len(design.depths) == 4
        self.frozen_stages = 0
        self.avgpool = layers.mean_pool()
        self.fc = layers.dense(channels, outputs, bias)
        self.is_fused = False
        self.can_fuse = shortcut != "A"

    def construct(self, images: Tensor) -> Tensor:
        features = self._fused(images) if self.is_fused else self._by_layers(images)
        return self.fc(self.avgpool(features))

    def _fused(self, x: Tensor) -> Tensor:
        if self.frozen_stages:
            x = ops.stop_gradient(self.frozen_blocks(x))
        return self.learning_blocks(x) if self.frozen_stages < 3 + self.has_fourth_stage else x

    def stem(self, images: Tensor) -> Tensor:
        x = self.bn1(self.conv1(self.entry(images)))
        return x if self.maxpool is None else self.maxpool(x)

    def _by_layers(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        x = self._past(3, self.layer3(self._past(2, self.layer2(self._past(1, self.layer1(x))))))
        if self.has_fourth_stage:
            x = self._past(4, self.layer4(x))
        return x

    def _past(self, stage: int, x: Tensor) -> Tensor:
        return ops.stop_gradient(x) if stage == self.frozen_stages else x

    def stages(self) -> list[nn.Cell]:
        return [cell for name, cell in self.name_cells().items() if name.startswith("layer")]

    def residuals(self) -> list[list[Residual]]:
        """By stage. The first begins with the stem."""
        stages = [[_residual(block) for block in stage] for stage in self.stages()]
        stages[0].insert(0, Residual([Unit(self.conv1, self.bn1)], pools=self.maxpool is not None))
        return stages

    def fuse(self, layers: Layers) -> None:
        """Runs all blocks as one or two operators, if `layers` can. It must follow `freeze`."""
        if not self.can_fuse:
            return
        stages, frozen = self.residuals(), self.frozen_stages
        for name, part in ("frozen_blocks", stages[:frozen]), ("learning_blocks", stages[frozen:]):
            blocks = [block for stage in part for block in stage]
            if blocks and (fused := layers.fuse(blocks, first=True)) is not None:
                # An assignment would rename the parameters.
                self.insert_child_to_cell(name, fused.set_train(self.training))
                self.is_fused = True

    def recompute_blocks(self) -> None:
        for stage in self.stages():
            for block in stage:
                block.recompute()

    def freeze(self, stages: int) -> None:
        self.frozen_stages = min(stages, len(self.stages()))
        for part in [self.conv1, self.bn1, *self.stages()[:stages]] if stages else []:
            for parameter in part.get_parameters():
                parameter.requires_grad = False
            for _, cell in part.cells_and_names():
                if isinstance(cell, Norm):
                    cell.frozen = True


def initialize(
    network: ResNet, seed: int, zero_residual: bool = False, kaiming: bool = False
) -> None:
    """Draws the weights with NumPy, so that a seed gives the same network on every device."""
    random = np.random.default_rng(seed)
    for weight in network.trainable_params():
        if kaiming and weight.ndim == 4:
            spread = math.sqrt(2 * weight.shape[1] / weight.size)
            overwrite(weight, random.standard_normal(weight.shape, np.float32) * np.float32(spread))
        elif weight.ndim > 1:
            values = random.random(weight.shape, np.float32) * 2 - 1
            overwrite(weight, values / np.float32(math.sqrt(math.prod(weight.shape[1:]))))
    if zero_residual:
        for _, cell in network.cells_and_names():
            if isinstance(cell, BasicBlock | Bottleneck):
                gamma = cell.last_norm().weight
                overwrite(gamma, np.zeros(gamma.shape, np.float32))
