"""ResNets (He et al., 2016), with torchvision's parameter names and stride on the 3×3 layer."""

import itertools
from dataclasses import dataclass

import numpy as np
from mindspore import Tensor, nn

from thorflow.layers.standard import Layers, Residual, Unit
from thorflow.models.image_network import ImageNetwork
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

    def branch(self) -> list[Unit]:
        return [Unit(self.conv1, self.bn1), Unit(self.conv2, self.bn2), Unit(self.conv3, self.bn3)]

    def construct(self, x: Tensor) -> Tensor:
        y = self.conv3(self.bn2(self.conv2(self.bn1(self.conv1(x)))))
        return self.bn3(y, x if self.downsample is None else self.downsample(x))


def _residual(block: BasicBlock | Bottleneck) -> Residual:
    projection = None if block.downsample is None else Unit(*block.downsample)
    return Residual(block.branch(), has_shortcut=True, projection=projection)


@dataclass(frozen=True)
class Architecture:
    block: type[BasicBlock] | type[Bottleneck]
    depths: tuple[int, ...]
    for_small_images: bool = False


DESIGNS = {
    "resnet18": Architecture(BasicBlock, (2, 2, 2, 2)),
    "resnet34": Architecture(BasicBlock, (3, 4, 6, 3)),
    "resnet50": Architecture(Bottleneck, (3, 4, 6, 3)),
    "resnet101": Architecture(Bottleneck, (3, 4, 23, 3)),
    "resnet152": Architecture(Bottleneck, (3, 8, 36, 3)),
    **{f"resnet{6 * n + 2}": Architecture(BasicBlock, (n, n, n), True) for n in (3, 5, 9, 18)},
}


class ResNet(ImageNetwork):
    def __init__(
        self,
        design: Architecture,
        outputs: int,
        layers: Layers,
        shortcut: str = "B",
        bias: bool = True,
    ) -> None:
        super().__init__()
        first, size, stride = (16, 3, 1) if design.for_small_images else (64, 7, 2)
        self.entry = layers.entry()
        self.conv1 = layers.conv(3, first, size, stride)
        self.bn1 = layers.norm(first, True)
        self.maxpool = None if design.for_small_images else layers.max_pool()
        stages = []
        widths = []
        channels = first
        for stage, depth in enumerate(design.depths):
            blocks = []
            width = first * 2**stage
            for index in range(depth):
                stride = 2 if stage and not index else 1
                blocks.append(design.block(layers, channels, width, stride, shortcut))
                channels = width * design.block.expansion
            stages.append(nn.SequentialCell(blocks))
            setattr(self, f"layer{stage + 1}", stages[-1])
            widths.append(channels)
        self.avgpool = layers.mean_pool()
        self.fc = layers.dense(channels, outputs, bias)
        self.can_fuse = shortcut != "A"
        stem = [self.entry, self.conv1, self.bn1, self.maxpool]
        self.declare(
            [cell for cell in stem if cell is not None], stages, widths, [self.avgpool, self.fc]
        )

    def initialize(self, seed: int, zero_residual: bool = False, kaiming: bool = False) -> None:
        super().initialize(seed, kaiming=kaiming)
        for stage in self.stage_cells if zero_residual else ():
            for block in stage:
                gamma = block.branch()[-1].norm.weight
                overwrite(gamma, np.zeros(gamma.shape, np.float32))

    def fuse(self, layers: Layers, keeps_stages: bool = False) -> None:
        """Each stage becomes one operator, or all frozen and all learning ones do."""
        if not self.can_fuse:
            return
        runs = [[_residual(block) for block in stage] for stage in self.stage_cells]
        runs[0].insert(0, Residual([Unit(self.conv1, self.bn1)], pools=self.maxpool is not None))
        frozen = self.frozen_stages
        if not keeps_stages:
            parts = (runs[:frozen], runs[frozen:])
            runs = [list(itertools.chain(*part)) for part in parts if part]
            frozen = min(frozen, 1)
        fused = [layers.fuse(blocks, first=index <= frozen) for index, blocks in enumerate(runs)]
        for index, cell in enumerate(fused):
            if cell is None:
                return
            # An assignment would rename the parameters.
            self.insert_child_to_cell(f"fused{index + 1}", cell.set_train(self.training))
        self.stem_cells = ()
        self.stage_cells = tuple(fused)
        self.frozen_stages = frozen
