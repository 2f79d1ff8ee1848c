"""The layers of ConvNeXt and of transformers, in MindSpore's standard operators.

They take four axes with the channels last: a map of pixels, or one row of tokens. Weights stay in
float32, and a layer computes in its input's type.
"""

import math

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.tensors.primitives import cast

_ROOT_OF_TWO = math.sqrt(2)


class Permute(nn.Cell):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def construct(self, x: Tensor) -> Tensor:
        return ops.transpose(x, self.order)


class Linear(nn.Dense):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, weight_init="zeros", bias_init="zeros")

    def construct(self, x: Tensor) -> Tensor:
        rows = self.matmul(x.reshape(-1, self.in_channels), cast(self.weight, x.dtype))
        rows = self.bias_add(rows, cast(self.bias, x.dtype))
        return rows.reshape(-1, x.shape[1], x.shape[2], self.out_channels)


class LayerNorm(nn.Cell):
    def __init__(self, channels: int, epsilon: float) -> None:
        super().__init__()
        self.weight = Parameter(np.ones(channels, np.float32))
        self.bias = Parameter(np.zeros(channels, np.float32))
        self.normalize = ops.LayerNorm(-1, -1, epsilon)

    def construct(self, x: Tensor) -> Tensor:
        return cast(self.normalize(cast(x, ms.float32), self.weight, self.bias)[0], x.dtype)


class Gelu(nn.Cell):
    """The exact one, with which the pretrained networks learnt. MindSpore's operator is not."""

    def construct(self, x: Tensor) -> Tensor:
        return x * (ops.erf(x / _ROOT_OF_TWO) + 1) * 0.5


class Perceptron(nn.Cell):
    def __init__(self, first: nn.Cell, activation: nn.Cell, second: nn.Cell) -> None:
        super().__init__()
        self.fc1 = first
        self.activation = activation
        self.fc2 = second

    def construct(self, x: Tensor) -> Tensor:
        return self.fc2(self.activation(self.fc1(x)))


class Attention(nn.Cell):
    """The last axis holds each token's query, key and value."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.with_keys = ops.BatchMatMul(transpose_b=True)
        self.with_values = ops.BatchMatMul()
        self.softmax = ops.Softmax()

    def construct(self, qkv: Tensor) -> Tensor:
        heads = self.heads
        width = qkv.shape[3] // (3 * heads)
        parts = qkv.reshape(-1, qkv.shape[1] * qkv.shape[2], 3 * heads, width)
        parts = ops.transpose(parts, (0, 2, 1, 3))
        scores = self.with_keys(parts[:, :heads] * width**-0.5, parts[:, heads : 2 * heads])
        weights = cast(self.softmax(cast(scores, ms.float32)), qkv.dtype)
        y = ops.transpose(self.with_values(weights, parts[:, 2 * heads :]), (0, 2, 1, 3))
        return y.reshape(-1, qkv.shape[1], qkv.shape[2], heads * width)


class ScaledSum(nn.Cell):
    def construct(self, shortcut: Tensor, branch: Tensor, gamma: Tensor) -> Tensor:
        return shortcut + branch * cast(gamma, branch.dtype)
