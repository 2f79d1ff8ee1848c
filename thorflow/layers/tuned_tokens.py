"""The layers of `tokens` on the tuned CPU kernels. Their widths are multiples of 16."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from thorflow.layers.kernels import token_operators
from thorflow.layers.kernels.operators import integers
from thorflow.layers.kernels.token_operators import Curve
from thorflow.layers.tokens import LayerNorm, Perceptron

DEPTHWISE_SIZES = (3, 5, 7)


class TunedLinear(nn.Cell):
    """With a `patch`, it is a convolution whose size and stride are that even number."""

    def __init__(self, inputs: int, outputs: int, bfloat16: bool, patch: int | None = None) -> None:
        super().__init__()
        self.size = self.stride = patch or 1
        shape = (outputs, inputs, patch, patch) if patch else (outputs, inputs)
        self.weight = Parameter(np.zeros(shape, np.float32))
        self.bias = Parameter(np.zeros(outputs, np.float32))
        self.settings = integers(self.size, self.stride, bfloat16)
        self.kernel = token_operators.linear(self.size)

    def construct(self, x: Tensor) -> Tensor:
        return self.kernel(x, self.weight, self.bias, self.settings)


class TunedDepthwise(nn.Cell):
    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.weight = Parameter(np.zeros((channels, 1, size, size), np.float32))
        self.bias = Parameter(np.zeros(channels, np.float32))
        self.kernel = token_operators.depthwise()

    def construct(self, x: Tensor) -> Tensor:
        return self.kernel(x, self.weight, self.bias)


class TunedLayerNorm(LayerNorm):
    def __init__(self, channels: int, epsilon: float) -> None:
        super().__init__(channels, epsilon)
        self.epsilon = Tensor([epsilon], ms.float32)
        self.kernel = token_operators.layer_normalize()

    def construct(self, x: Tensor) -> Tensor:
        return self.kernel(x, self.weight, self.bias, self.epsilon)


class TunedActivation(nn.Cell):
    def __init__(self, curve: Curve) -> None:
        super().__init__()
        self.settings = integers(curve)
        self.kernel = token_operators.activate(curve)

    def construct(self, x: Tensor) -> Tensor:
        return self.kernel(x, self.settings)


class TunedPerceptron(Perceptron):
    """One operator, but for a step in which THOR makes it `active` to see each layer."""

    def __init__(self, channels: int, hidden: int, bfloat16: bool) -> None:
        first = TunedLinear(channels, hidden, bfloat16)
        second = TunedLinear(hidden, channels, bfloat16)
        super().__init__(first, TunedActivation(Curve.GELU), second)
        self.kernel = token_operators.perceptron(bfloat16)
        self.active = False

    def construct(self, x: Tensor) -> Tensor:
        if self.active:
            return self.fc2(self.activation(self.fc1(x)))
        first = self.fc1
        second = self.fc2
        return self.kernel(x, first.weight, first.bias, second.weight, second.bias, first.settings)[
            0
        ]


class TunedAttention(nn.Cell):
    def __init__(self, heads: int, bfloat16: bool) -> None:
        super().__init__()
        self.settings = integers(heads, bfloat16)
        self.kernel = token_operators.attend()

    def construct(self, qkv: Tensor) -> Tensor:
        return self.kernel(qkv, self.settings)


class TunedScaledSum(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.kernel = token_operators.scaled_sum()

    def construct(self, shortcut: Tensor, branch: Tensor, gamma: Tensor) -> Tensor:
        return self.kernel(shortcut, branch, gamma)


def take_over(tuned: nn.Cell, weight: Parameter, bias: Parameter | None) -> nn.Cell:
    """Gives it another layer's parameters. Without a bias, it adds zeros."""
    tuned.weight = weight
    del tuned.bias
    tuned.bias = Tensor(np.zeros(weight.shape[0], np.float32)) if bias is None else bias
    return tuned
