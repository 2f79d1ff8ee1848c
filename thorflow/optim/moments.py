"""Second moments of a layer's inputs and output gradients, as diagonal blocks."""

import math
from dataclasses import dataclass

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.layers.kernels import operators


@dataclass(frozen=True)
class Blocks:
    """A square matrix kept as its diagonal blocks. The last one is padded with zeros."""

    dimension: int
    limit: int

    @property
    def width(self) -> int:
        return min(self.dimension, self.limit)

    @property
    def count(self) -> int:
        return math.ceil(self.dimension / self.width)

    @property
    def padding(self) -> int:
        return self.count * self.width - self.dimension

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.count, self.width, self.width


def pad_last_axis(x: Tensor, padding: int) -> Tensor:
    if padding == 0:
        return x
    return ops.concat((x, ops.zeros((*x.shape[:-1], padding), x.dtype)), -1)


class VectorMoments(nn.Cell):
    """The mean of v·vᵀ over the vectors along the last axis. Groups count as further vectors."""

    def __init__(self, blocks: Blocks) -> None:
        super().__init__()
        self.dimension = blocks.dimension
        self.padding = blocks.padding
        self.count = blocks.count
        self.width = blocks.width
        self.product = ops.BatchMatMul(transpose_a=True)

    def construct(self, x: Tensor) -> Tensor:
        rows = pad_last_axis(x.to(ms.float32).reshape(-1, self.dimension), self.padding)
        blocks = rows.reshape(-1, self.count, self.width).transpose(1, 0, 2)
        return self.product(blocks, blocks) / rows.shape[0]


class NoMoments(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.one = Tensor([[[1]]], ms.float32)

    def construct(self, x: Tensor) -> Tensor:
        return self.one


class ChannelMoments(VectorMoments):
    """The same for the channels of a channels-first tensor."""

    def construct(self, x: Tensor) -> Tensor:
        return super().construct(x.reshape(x.shape[0], x.shape[1], -1).transpose(0, 2, 1))


def sampled_images(images: int, positions: int, patches: int | None) -> int:
    return images if patches is None else min(images, (patches + positions - 1) // positions)


@ops.constexpr
def _patch_indices(
    sizes: tuple[int, ...],
    window: tuple[int, ...],
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: tuple[tuple[int, int], ...] | None,
) -> Tensor:
    """For each position and tap, an index into a flattened image; one past its end for padding."""
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
    if padding is None:  # MindSpore's "same": an odd pixel goes to the end
        totals = [
            max(0, (math.ceil(size / stride) - 1) * stride + span - size)
            for size, stride, span in zip(sizes, strides, spans, strict=True)
        ]
        padding = tuple((total // 2, total - total // 2) for total in totals)
    pixels = math.prod(sizes)
    image = np.pad(np.arange(pixels).reshape(sizes), padding, constant_values=pixels)
    patches = np.lib.stride_tricks.sliding_window_view(image, spans)
    patches = patches[tuple(slice(None, None, step) for step in strides + dilations)]
    return Tensor(patches.reshape(-1, math.prod(window)).astype(np.int32))


class PatchMoments(VectorMoments):
    """The same for the patches that a standard convolution of 1, 2 or 3 dimensions sees."""

    def __init__(self, blocks: Blocks, layer: nn.Cell, patches: int | None) -> None:
        super().__init__(blocks)
        self.patches = patches
        self.window = tuple(layer.kernel_size)
        axes = len(self.window)
        self.strides = tuple(layer.stride[-axes:])
        self.dilations = tuple(layer.dilation[-axes:])
        sides = np.broadcast_to(layer.padding, 2 * axes).reshape(axes, 2).tolist()
        self.sides = None if layer.pad_mode == "same" else tuple(map(tuple, sides))

    def construct(self, x: Tensor) -> Tensor:
        # MindSpore runs a 1-D convolution as a 2-D one of height 1.
        sizes = (1,) * (len(self.window) + 2 - x.ndim) + x.shape[2:]
        indices = _patch_indices(sizes, self.window, self.strides, self.dilations, self.sides)
        x = x[: sampled_images(x.shape[0], indices.shape[0], self.patches)]
        flat = pad_last_axis(x.reshape(x.shape[0], x.shape[1], -1), 1)
        return super().construct(ops.gather(flat, indices, 2).transpose(0, 2, 1, 3))


@ops.constexpr
def _kernel_settings(shape: tuple[int, ...], size: int, stride: int, patches: int | None) -> Tensor:
    positions = math.prod(operators.strided(list(shape), stride, size)[1:])
    return operators.integers(size, stride, sampled_images(shape[0], positions, patches))


class TunedMoments(nn.Cell):
    """Patches of a channels-last tensor, by the CPU kernel. A window of 1 gives the channels."""

    def __init__(self, blocks: Blocks, size: int, stride: int, patches: int | None) -> None:
        super().__init__()
        self.size = size
        self.stride = stride
        self.patches = patches
        self.shape = ops.Shape()
        self.kernel = operators.patch_moments(blocks.count, blocks.width)

    def construct(self, x: Tensor) -> Tensor:
        return self.kernel(x, _kernel_settings(self.shape(x), self.size, self.stride, self.patches))


class DepthwiseMoments(TunedMoments):
    """Each channel counts as a further image, as a group does in `PatchMoments`."""

    def __init__(self, blocks: Blocks, size: int, patches: int | None) -> None:
        super().__init__(blocks, size, 1, None)
        self.of_all_channels = patches

    def construct(self, x: Tensor) -> Tensor:
        images, height, width, _ = x.shape
        x = x[: sampled_images(images, height * width, self.of_all_channels)]
        return super().construct(x.transpose(0, 3, 1, 2).reshape(-1, height, width, 1))
