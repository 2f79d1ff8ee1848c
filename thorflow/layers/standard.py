"""The layer interface, and its implementation in MindSpore's standard operators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.layers import tokens
from thorflow.parallel.collectives import world
from thorflow.tensors.primitives import assign, cast, unstack

_WITH_BIAS: dict[str, Any] = {"has_bias": True, "weight_init": "zeros", "bias_init": "zeros"}


class Unit(NamedTuple):
    conv: nn.Cell
    norm: nn.Cell


class Residual(NamedTuple):
    """A block, or a network's stem. Each unit of the branch ends with ReLU."""

    branch: Sequence[Unit]
    has_shortcut: bool = False
    projection: Unit | None = None
    pools: bool = False


class Layers:
    """Makes a network's layers. Images enter channels-last; inside, the layout is the maker's."""

    channel_axis = 1
    synchronized = False
    """Whether batch norm takes its statistics over all ranks."""
    epsilon = 1e-5
    """Batch norm adds it to the variance."""

    def __init__(self, dtype: Any = ms.float32, float32_batch_norm: bool = True) -> None:
        self.dtype = dtype
        # MindSpore's batch norm takes no bfloat16.
        self.norm_dtype = dtype if dtype == ms.float16 and not float32_batch_norm else ms.float32

    def entry(self) -> nn.Cell:
        return ChannelsFirst(self.dtype)

    def conv(self, inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Cell:
        return Conv(inputs, outputs, size, stride, "pad", size // 2, weight_init="zeros")

    def norm(self, channels: int, relu: bool) -> nn.Cell:
        if self.synchronized:
            return SynchronizedNorm(channels, relu, self.epsilon, self.channel_axis)
        return self.local_norm(channels, relu)

    def local_norm(self, channels: int, relu: bool) -> nn.Cell:
        return StandardNorm(channels, relu, self.epsilon, self.norm_dtype)

    def widen(self, added: int, stride: int) -> nn.Cell:
        return Widen(added, stride, self.channel_axis)

    def max_pool(self) -> nn.Cell:
        return MaxPool()

    def mean_pool(self) -> nn.Cell:
        return MeanPool()

    def mix_rows(self) -> nn.Cell:
        return MixRows()

    def dense(self, inputs: int, outputs: int, bias: bool = True) -> nn.Cell:
        return Dense(inputs, outputs, weight_init="zeros", bias_init="zeros", has_bias=bias)

    def patches(self, inputs: int, outputs: int, size: int) -> nn.Cell:
        """A convolution with a bias, whose even size is also its stride."""
        return Conv(inputs, outputs, size, size, "valid", **_WITH_BIAS)

    def depthwise(self, channels: int, size: int) -> nn.Cell:
        return Conv(channels, channels, size, 1, "pad", size // 2, group=channels, **_WITH_BIAS)

    def to_tokens(self) -> nn.Cell:
        """Puts the channels last, which all of the following need."""
        return tokens.Permute(0, 2, 3, 1)

    def from_tokens(self) -> nn.Cell:
        return tokens.Permute(0, 3, 1, 2)

    def linear(self, inputs: int, outputs: int) -> nn.Cell:
        return tokens.Linear(inputs, outputs)

    def layer_norm(self, channels: int, epsilon: float) -> nn.Cell:
        return tokens.LayerNorm(channels, epsilon)

    def perceptron(self, channels: int, hidden: int) -> nn.Cell:
        """Two linear layers, `fc1` and `fc2`, with GELU between."""
        first = self.linear(channels, hidden)
        return tokens.Perceptron(first, tokens.Gelu(), self.linear(hidden, channels))

    def attention(self, channels: int, heads: int) -> nn.Cell:
        return tokens.Attention(heads)

    def scaled_sum(self, channels: int) -> nn.Cell:
        return tokens.ScaledSum()

    def fuse(self, blocks: Sequence[Residual], first: bool) -> nn.Cell | None:
        """A faster cell that does the same, if there is one. `first` needs no input gradient."""
        return None


class ExportedLayers(Layers):
    """Other runtimes give their images channels-first."""

    def entry(self) -> nn.Cell:
        return nn.Identity()

    def mix_rows(self) -> nn.Cell:
        return MixRowsInTurn()


class ChannelsFirst(nn.Cell):
    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self.dtype = dtype

    def construct(self, images: Tensor) -> Tensor:
        return ops.transpose(cast(images, self.dtype), (0, 3, 1, 2))


class Conv(nn.Conv2d):
    """Keeps float32 weights, and computes in its input's type."""

    def construct(self, x: Tensor) -> Tensor:
        y = self.conv2d(x, cast(self.weight, x.dtype))
        return self.bias_add(y, cast(self.bias, x.dtype)) if self.has_bias else y


class Dense(nn.Dense):
    """Keeps float32 weights, and computes in its input's type."""

    def construct(self, x: Tensor) -> Tensor:
        y = self.matmul(x, cast(self.weight, x.dtype))
        return y + cast(self.bias, x.dtype) if self.has_bias else y


class Norm(nn.Cell):
    """Batch norm, then the sum with a shortcut if one is given, then ReLU if asked for."""

    def __init__(self, channels: int, relu: bool, epsilon: float) -> None:
        super().__init__()
        self.relu = relu
        self.epsilon = epsilon
        self.frozen = False
        self.passes_gradients = False
        """Though it is frozen, layers before it learn."""
        self.weight = Parameter(np.ones(channels, np.float32))
        self.bias = Parameter(np.zeros(channels, np.float32))
        self.running_mean = Parameter(np.zeros(channels, np.float32), requires_grad=False)
        self.running_var = Parameter(np.ones(channels, np.float32), requires_grad=False)


class StandardNorm(Norm):
    def __init__(self, channels: int, relu: bool, epsilon: float, dtype: Any) -> None:
        super().__init__(channels, relu, epsilon)
        self.dtype = dtype
        self.from_batch = ops.BatchNorm(is_training=True, epsilon=epsilon, momentum=0.1)
        self.from_running = ops.BatchNorm(is_training=False, epsilon=epsilon)

    def construct(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        normalize = self.from_batch if self.training and not self.frozen else self.from_running
        y = normalize(
            cast(x, self.dtype), self.weight, self.bias, self.running_mean, self.running_var
        )[0]
        y = cast(y, x.dtype)
        if shortcut is not None:
            y = y + shortcut
        return ops.relu(y) if self.relu else y


class SynchronizedNorm(Norm):
    """MindSpore's own is only for Ascend. This has one collective in each direction."""

    def __init__(self, channels: int, relu: bool, epsilon: float, axis: int) -> None:
        super().__init__(channels, relu, epsilon)
        self.others = tuple(other for other in range(4) if other != axis)
        self.per_channel = tuple(channels if each == axis else 1 for each in range(4))
        self.channels = channels
        self.ranks = world()[1]
        self.all_reduce = ops.AllReduce()

    def construct(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        # Around the running mean, so that the variance is not a small difference of large numbers.
        centre = ops.stop_gradient(self.running_mean * 1)
        y = cast(x, ms.float32) - centre.reshape(self.per_channel)
        offset = ops.zeros_like(centre)
        variance = self.running_var
        if self.training and not self.frozen:
            own = ops.stack([ops.mean(y, self.others), ops.mean(y * y, self.others)])
            offset, square = unstack(self.all_reduce(own) / self.ranks)
            variance = ops.relu(square - offset * offset)
            count = self.ranks * x.size // self.channels
            unbiased = ops.stop_gradient(variance) * (count / (count - 1))
            assign(self.running_mean, centre + 0.1 * ops.stop_gradient(offset))
            assign(self.running_var, 0.9 * self.running_var + 0.1 * unbiased)
        gain = self.weight * ops.rsqrt(variance + self.epsilon)
        y = y * gain.reshape(self.per_channel) + (self.bias - offset * gain).reshape(
            self.per_channel
        )
        y = cast(y, x.dtype)
        if shortcut is not None:
            y = y + shortcut
        return ops.relu(y) if self.relu else y


@ops.constexpr
def _every(size: int, stride: int) -> Tensor:
    return Tensor(np.arange(0, size, stride, dtype=np.int32))


class Widen(nn.Cell):
    """A shortcut without weights: every `stride`th pixel, and more channels of zeros."""

    def __init__(self, added: int, stride: int, axis: int) -> None:
        super().__init__()
        self.added = added
        self.stride = stride
        self.axis = axis
        self.pixel_axes = (2, 3) if axis == 1 else (1, 2)

    def construct(self, x: Tensor) -> Tensor:
        for axis in self.pixel_axes:  # The gradient of x[::2] fails on CPU.
            x = ops.gather(x, _every(x.shape[axis], self.stride), axis)
        if not self.added:
            return x
        shape = (*x.shape[: self.axis], self.added, *x.shape[self.axis + 1 :])
        return ops.concat((x, ops.zeros(shape, x.dtype)), self.axis)


class MaxPool(nn.Cell):
    """3×3 at stride 2, after ReLU: padding with zeros is then the same as ignoring the border."""

    def __init__(self) -> None:
        super().__init__()
        self.pad = ops.Pad(((0, 0), (0, 0), (1, 1), (1, 1)))
        self.pool = nn.MaxPool2d(3, 2, "valid")

    def construct(self, x: Tensor) -> Tensor:
        if x.dtype == ms.bfloat16:  # Ascend pools only float16 and float32.
            return cast(self.pool(self.pad(cast(x, ms.float32))), x.dtype)
        return self.pool(self.pad(x))


class MeanPool(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.mean(x, (2, 3))


class MixRows(nn.Cell):
    """For each row of indices, Σ weight · table[index]. Only the table gets a gradient."""

    def construct(self, table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        weights = cast(ops.stop_gradient(weights), table.dtype)
        return ops.bmm(weights.unsqueeze(1), ops.gather(table, indices, 0)).squeeze(1)


class MixRowsInTurn(nn.Cell):
    """The same by one column of indices at a time, so that memory holds only one such gather."""

    def construct(self, table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        columns, shares = ops.split(indices, 1, 1), ops.split(weights, 1, 1)
        total = 0.0
        for column, share in zip(columns, shares):  # noqa: B905  (graph mode has no strict)
            # ONNX Runtime computes a sum's last term first.
            total = ops.gather(table, column.reshape(-1), 0) * share + total
        return total
