"""Puts ordinary `nn.Conv2d` and `nn.BatchNorm2d` layers on the tuned kernels.

The kernels work channels-last, and the code around these layers expects channels first. Where that
code can't tell the difference, a tensor keeps its channels-first shape and is *packed*: its numbers
lie in channels-last order. That saves a transpose on each side of a layer.
"""

import math

from mindspore import Parameter, Tensor, nn, ops

from thorflow.layers.tuned import CHANNEL_MULTIPLE, TunedConv, TunedNorm
from thorflow.layers.tuned_tokens import DEPTHWISE_SIZES, TunedDepthwise, take_over


class Adapted(nn.Cell):
    """Becomes the class of the user's layer, which keeps its attributes and parameters."""

    def construct(self, x: Tensor) -> Tensor:
        if self.packed_input:
            x = ops.reshape(x, (x.shape[0], x.shape[2], x.shape[3], x.shape[1]))
        else:
            x = ops.transpose(x, (0, 2, 3, 1))
        y = self.tuned(x)
        if self.adds_bias:
            y = y + self.bias
        if self.packed_output:
            return ops.reshape(y, (y.shape[0], y.shape[3], y.shape[1], y.shape[2]))
        return ops.transpose(y, (0, 3, 1, 2))


def fits_a_kernel(cell: nn.Cell) -> bool:
    """A subclass may compute something else."""
    if type(cell) is nn.BatchNorm2d:
        return bool(
            cell.num_features % CHANNEL_MULTIPLE == 0
            and (cell.use_batch_statistics, cell.training) == (None, True)
            and math.isclose(cell.momentum, 0.1)
        )
    if type(cell) is not nn.Conv2d:
        return False
    size = cell.kernel_size[0]
    stride = cell.stride[-1]
    if cell.pad_mode == "same":  # With a stride, MindSpore may pad only one side.
        is_centred = size == 1 or stride == 1
    else:
        is_centred = cell.padding in (size // 2, (size // 2,) * 4)
    is_depthwise = cell.group == cell.in_channels == cell.out_channels
    return bool(
        is_centred
        and (cell.group == 1 or (is_depthwise and stride == 1 and size in DEPTHWISE_SIZES))
        and size % 2 == 1
        and cell.out_channels % CHANNEL_MULTIPLE == 0
        and (cell.kernel_size, cell.stride[-2:]) == ((size, size), (stride, stride))
        and set(cell.dilation) == {1}
    )


def main_parameter(cell: nn.Cell) -> Parameter:
    return cell.weight if isinstance(cell, nn.Conv2d) else cell.gamma


def adapt(cell: nn.Cell, packed_input: bool, packed_output: bool, bfloat16: bool) -> None:
    tuned: nn.Cell
    cell.adds_bias = False
    if isinstance(cell, nn.Conv2d) and cell.group > 1:
        tuned = take_over(TunedDepthwise(cell.group, cell.kernel_size[0]), cell.weight, cell.bias)
    elif isinstance(cell, nn.Conv2d):
        cell.adds_bias = cell.has_bias
        size = cell.kernel_size[0]
        stride = cell.stride[-1]
        tuned = TunedConv(cell.in_channels, cell.out_channels, size, stride, bfloat16)
        tuned.weight = cell.weight
    else:
        tuned = TunedNorm(cell.num_features, relu=False, epsilon=cell.eps)
        tuned.weight = cell.gamma
        tuned.bias = cell.beta
        tuned.running_mean = cell.moving_mean
        tuned.running_var = cell.moving_variance
    cell.packed_input = packed_input
    cell.packed_output = packed_output
    # An assignment would rename the parameters.
    cell.insert_child_to_cell("tuned", tuned.set_train(cell.training))
    cell.__class__ = Adapted
