"""Thorflow's ResNets in PyTorch, with the same first weights."""

import math

import numpy as np
import torch
from torch import nn


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            units = _unit(inputs, width, 1) + _unit(width, width, 3, stride)
            units += _unit(width, self.outputs, 1)
        else:
            units = _unit(inputs, width, 3, stride) + _unit(width, width, 3)
        self.branch = nn.Sequential(*units[:-1])
        same = stride == 1 and inputs == self.outputs
        self.shortcut = nn.Sequential(*([] if same else _unit(inputs, self.outputs, 1, stride)[:2]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet(name: str, classes: int, seed: int) -> nn.Module:
    large = {"resnet20": False, "resnet50": True}[name]
    first = channels = 64 if large else 16
    parts = [*_unit(3, first, 7, 2), nn.MaxPool2d(3, 2, 1)] if large else _unit(3, first, 3)
    for stage, depth in enumerate((3, 4, 6, 3) if large else (3, 3, 3)):
        for index in range(depth):
            block = Block(channels, first * 2**stage, 2 if stage and not index else 1, large)
            parts.append(block)
            channels = block.outputs
    network = nn.Sequential(
        *parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
    )
    random = np.random.default_rng(seed)
    for weight in network.parameters():
        if weight.ndim > 1:
            values = torch.from_numpy(random.random(weight.shape, np.float32) * 2 - 1)
            weight.data.copy_(values / math.sqrt(weight[0].numel()))
    nn.init.zeros_(network[-1].bias)
    return network.to(memory_format=torch.channels_last)
