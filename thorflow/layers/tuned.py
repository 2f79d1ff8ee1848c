"""The layer interface on the tuned CPU kernels: channels-last from end to end."""

from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.layers import tuned_tokens
from thorflow.layers.fused import FusedBlocks
from thorflow.layers.kernels import operators
from thorflow.layers.kernels.processor import choose_back_ends
from thorflow.layers.standard import Layers, Norm, Residual
from thorflow.tensors.primitives import assign

CHANNEL_MULTIPLE = 16  # the widest vector of any supported processor


class TunedLayers(Layers):
    channel_axis = 3

    def __init__(self, bfloat16: bool = False) -> None:
        super().__init__()
        self.bfloat16 = bfloat16
        choose_back_ends()

    def entry(self) -> nn.Cell:
        return nn.Identity()

    def conv(self, inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Cell:
        _require(size % 2 == 1, "an odd size", outputs)
        return TunedConv(inputs, outputs, size, stride, self.bfloat16)

    def local_norm(self, channels: int, relu: bool) -> nn.Cell:
        return TunedNorm(channels, relu, self.epsilon)

    def max_pool(self) -> nn.Cell:
        return TunedMaxPool()

    def mean_pool(self) -> nn.Cell:
        return TunedMeanPool()

    def mix_rows(self) -> nn.Cell:
        return TunedMixRows()

    def patches(self, inputs: int, outputs: int, size: int) -> nn.Cell:
        _require(size % 2 == 0, "an even size", outputs)
        return tuned_tokens.TunedLinear(inputs, outputs, self.bfloat16, size)

    def depthwise(self, channels: int, size: int) -> nn.Cell:
        _require(size in tuned_tokens.DEPTHWISE_SIZES, "a size of 3, 5 or 7", channels)
        return tuned_tokens.TunedDepthwise(channels, size)

    def to_tokens(self) -> nn.Cell:
        return nn.Identity()

    def from_tokens(self) -> nn.Cell:
        return nn.Identity()

    def linear(self, inputs: int, outputs: int) -> nn.Cell:
        if outputs % CHANNEL_MULTIPLE:
            return super().linear(inputs, outputs)
        return tuned_tokens.TunedLinear(inputs, outputs, self.bfloat16)

    def layer_norm(self, channels: int, epsilon: float) -> nn.Cell:
        if channels % CHANNEL_MULTIPLE:
            return super().layer_norm(channels, epsilon)
        return tuned_tokens.TunedLayerNorm(channels, epsilon)

    def perceptron(self, channels: int, hidden: int) -> nn.Cell:
        if channels % CHANNEL_MULTIPLE or hidden % CHANNEL_MULTIPLE:
            return super().perceptron(channels, hidden)
        return tuned_tokens.TunedPerceptron(channels, hidden, self.bfloat16)

    def attention(self, channels: int, heads: int) -> nn.Cell:
        if channels % (heads * CHANNEL_MULTIPLE):
            return super().attention(channels, heads)
        return tuned_tokens.TunedAttention(heads, self.bfloat16)

    def scaled_sum(self, channels: int) -> nn.Cell:
        if channels % CHANNEL_MULTIPLE:
            return super().scaled_sum(channels)
        return tuned_tokens.TunedScaledSum()

    def fuse(self, blocks: Sequence[Residual], first: bool) -> nn.Cell | None:
        return None if self.synchronized else FusedBlocks(blocks, self.bfloat16, first)


def _require(fits: bool, size: str, channels: int) -> None:
    if channels % CHANNEL_MULTIPLE or not fits:
        raise ValueError(f"This tuned layer needs {size} and a multiple of 16 channels")


class TunedConv(nn.Cell):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, bfloat16: bool) -> None:
        super().__init__()
        self.size = size
        self.stride = stride
        self.weight = Parameter(np.zeros((outputs, inputs, size, size), np.float32))
        self.settings = operators.integers(size, stride, bfloat16)
        self.convolve = operators.convolve(stride)

    def construct(self, x: Tensor) -> Tensor:
        return self.convolve(x, self.weight, self.settings)


class TunedNorm(Norm):
    def __init__(self, channels: int, relu: bool, epsilon: float) -> None:
        super().__init__(channels, relu, epsilon)
        self.alone = Tensor([relu, False, epsilon], ms.float32)
        self.with_shortcut = Tensor([relu, True, epsilon], ms.float32)
        self.no_shortcut = Tensor([0.0])
        self.from_batch = operators.normalize()
        self.from_running = operators.normalize_inference()

    def construct(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if self.passes_gradients and self.training:  # `from_running` has no gradient.
            scale = self.weight * ops.rsqrt(self.running_var + self.epsilon)
            y = (x - self.running_mean) * scale + self.bias
            y = y if shortcut is None else y + shortcut
            return ops.relu(y) if self.relu else y
        flags = self.with_shortcut
        if shortcut is None:
            shortcut = self.no_shortcut
            flags = self.alone
        inputs = (x, self.weight, self.bias, self.running_mean, self.running_var, shortcut, flags)
        if self.frozen or not self.training:
            return self.from_running(*inputs)
        y, _affine, mean, variance = self.from_batch(*inputs)
        assign(self.running_mean, mean)
        assign(self.running_var, variance)
        return y


class TunedMaxPool(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.settings = operators.integers(3, 2)
        self.pool = operators.max_pool(2)

    def construct(self, x: Tensor) -> Tensor:
        return self.pool(x, self.settings)


class TunedMeanPool(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.pool = operators.mean_pool()

    def construct(self, x: Tensor) -> Tensor:
        return self.pool(x)


class TunedMixRows(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.mix = operators.mix_rows()

    def construct(self, table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        return self.mix(table, indices, weights)
