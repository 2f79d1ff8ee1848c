"""The layer interface, and its implementation in MindSpore's standard operators."""

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops


class Layers:
    """Makes a network's layers. Images enter channels-last; inside, the layout is the maker's."""

    def __init__(self, dtype: Any = ms.float32, float32_batch_norm: bool = True) -> None:
        self.dtype = dtype
        self.norm_dtype = ms.float32 if float32_batch_norm else dtype

    def entry(self) -> nn.Cell:
        return ChannelsFirst(self.dtype)

    def conv(self, inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Cell:
        return Conv(inputs, outputs, size, stride, "pad", size // 2, weight_init="zeros")

    def norm(self, channels: int, relu: bool) -> nn.Cell:
        return StandardNorm(channels, relu, self.norm_dtype)

    def max_pool(self) -> nn.Cell:
        return MaxPool()

    def mean_pool(self) -> nn.Cell:
        return MeanPool()

    def dense(self, inputs: int, outputs: int) -> nn.Cell:
        return Dense(inputs, outputs, weight_init="zeros", bias_init="zeros")


class ChannelsFirst(nn.Cell):
    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self.dtype = dtype

    def construct(self, images: Tensor) -> Tensor:
        return ops.transpose(ops.cast(images, self.dtype), (0, 3, 1, 2))


class Conv(nn.Conv2d):
    """Keeps float32 weights, and computes in its input's type."""

    def construct(self, x: Tensor) -> Tensor:
        return self.conv2d(x, ops.cast(self.weight, x.dtype))


class Dense(nn.Dense):
    """Keeps float32 weights, and computes in its input's type."""

    def construct(self, x: Tensor) -> Tensor:
        return self.matmul(x, ops.cast(self.weight, x.dtype)) + ops.cast(self.bias, x.dtype)


class Norm(nn.Cell):
    """Batch norm, then the sum with a shortcut if one is given, then ReLU if asked for."""

    def __init__(self, channels: int, relu: bool) -> None:
        super().__init__()
        self.relu, self.frozen = relu, False
        self.weight = Parameter(np.ones(channels, np.float32))
        self.bias = Parameter(np.zeros(channels, np.float32))
        self.running_mean = Parameter(np.zeros(channels, np.float32), requires_grad=False)
        self.running_var = Parameter(np.ones(channels, np.float32), requires_grad=False)


class StandardNorm(Norm):
    def __init__(self, channels: int, relu: bool, dtype: Any) -> None:
        super().__init__(channels, relu)
        self.dtype = dtype
        self.from_batch = ops.BatchNorm(is_training=True, epsilon=1e-5, momentum=0.1)
        self.from_running = ops.BatchNorm(is_training=False, epsilon=1e-5)

    def construct(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        normalize = self.from_batch if self.training and not self.frozen else self.from_running
        y = normalize(
            ops.cast(x, self.dtype), self.weight, self.bias, self.running_mean, self.running_var
        )[0]
        y = ops.cast(y, x.dtype)
        if shortcut is not None:
            y = y + shortcut
        return ops.relu(y) if self.relu else y


class MaxPool(nn.Cell):
    """3×3 at stride 2, after ReLU: padding with zeros is then the same as ignoring the border."""

    def __init__(self) -> None:
        super().__init__()
        self.pad = ops.Pad(((0, 0), (0, 0), (1, 1), (1, 1)))
        self.pool = nn.MaxPool2d(3, 2, "valid")

    def construct(self, x: Tensor) -> Tensor:
        return self.pool(self.pad(x))


class MeanPool(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.mean(x, (2, 3))
