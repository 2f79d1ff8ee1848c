"""ResNet-20 as a user would write it, from MindSpore's own layers."""

from mindspore import Tensor, nn


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Cell:
    convolution = nn.Conv2d(inputs, outputs, size, stride, "pad", size // 2)
    return nn.SequentialCell(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Cell):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _unit(inputs, outputs, 3, stride)
        self.second = _unit(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else _unit(inputs, outputs, 1, stride)
        self.relu = nn.ReLU()

    def construct(self, x: Tensor) -> Tensor:
        return self.relu(self.second(self.relu(self.first(x))) + self.shortcut(x))


class ResNet20(nn.Cell):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        layers, channels = [_unit(3, 16, 3), nn.ReLU()], 16
        for width in (16, 16, 16, 32, 32, 32, 64, 64, 64):
            layers.append(Block(channels, width, stride=width // channels))
            channels = width
        self.features = nn.SequentialCell(layers)
        self.head = nn.Dense(channels, outputs)

    def construct(self, images: Tensor) -> Tensor:
        return self.head(self.features(images).mean((2, 3)))


def build(outputs: int) -> nn.Cell:
    return ResNet20(outputs)
