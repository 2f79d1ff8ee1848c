"""The kernels as MindSpore operators, with their shapes and gradients."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from thorflow.layers.kernels.build import library

Shape = list[int]


def available() -> bool:
    return bool(ms.get_current_device().device_target == "CPU") and library() is not None


def integers(*values: int) -> Tensor:
    return Tensor([int(value) for value in values], ms.int32)


def kernel_operator(
    name: str,
    shape: Callable[..., Any],
    outputs: int | None = None,
    gradient: Callable[..., Any] | None = None,
    variant: object = (),
) -> ops.Custom:
    """`variant` holds what `shape` depends on besides the inputs: PyNative caches its results."""
    dtype = ms.float32 if outputs is None else (ms.float32,) * outputs
    operator = ops.Custom(f"{library()}:{name}", shape, dtype, "aot", bprop=gradient)
    return operator.add_prim_attr("variant", f"{name}{variant}")


def strided(shape: Shape, stride: int, size: int = 1) -> Shape:
    """As in window.h, only an odd size is padded."""
    reach = 1 if size % 2 else size
    return [shape[0], (shape[1] - reach) // stride + 1, (shape[2] - reach) // stride + 1]


@functools.cache
def convolve(stride: int) -> ops.Custom:
    to_input = kernel_operator("ConvolveInputGradient", lambda dy, weight, settings, x: x)
    to_weight = kernel_operator("ConvolveWeightGradient", lambda dy, weight, settings, x: weight)

    def gradient(x: Tensor, weight: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Any:
        return to_input(dy, weight, settings, x), to_weight(dy, weight, settings, x), settings

    return kernel_operator(
        "Convolve",
        lambda x, weight, _: [*strided(x, stride), weight[0]],
        gradient=gradient,
        variant=(stride,),
    )


@dataclass(frozen=True)
class ResidualTable:
    """As in residual.h. A unit is its role, filters, size and stride."""

    units: tuple[tuple[int, int, int, int], ...]
    bfloat16: bool
    batch_statistics: bool = False
    has_backward: bool = False
    wants_dx: bool = False

    def rows(self) -> np.ndarray:
        options = self.bfloat16, self.batch_statistics, self.has_backward, self.wants_dx
        return np.array([options, *self.units], np.int32)

    def shapes(self, x: Shape, path: object = None) -> tuple[Shape, ...]:
        """Of the operator's outputs."""
        rows = self.rows()
        sizes = np.array([*x, 0], np.int64)
        ctypes.CDLL(str(path or library())).ResidualSizes(
            rows.ctypes, len(self.units), sizes.ctypes
        )
        *y, words = sizes.tolist()
        statistics = [[unit[1]] for unit in self.units] if self.batch_statistics else []
        return y, [words], *statistics, *statistics


def residual(table: ResidualTable) -> ops.Custom:
    count = len(table.units)
    return kernel_operator(
        "Residual",
        lambda *inputs: table.shapes(inputs[2 + 2 * count]),
        outputs=2 + 2 * count * table.batch_statistics,
        variant=table,
    )


def residual_gradient(inputs: int) -> ops.Custom:
    return kernel_operator("ResidualGradient", lambda *shapes: shapes[-inputs:], outputs=inputs)


@functools.cache
def normalize() -> ops.Custom:
    backward = kernel_operator(
        "NormalizeGradient",
        lambda dy, x, y, affine, shortcut, flags: (x, x[3:], x[3:], shortcut),
        outputs=4,
    )

    def gradient(
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        mean: Tensor,
        variance: Tensor,
        shortcut: Tensor,
        flags: Tensor,
        out: Any,
        dout: Any,
    ) -> Any:
        dx, dgamma, dbeta, dshortcut = backward(dout[0], x, out[0], out[1], shortcut, flags)
        return dx, dgamma, dbeta, ops.zeros_like(mean), ops.zeros_like(variance), dshortcut, flags

    return kernel_operator(
        "Normalize", lambda x, *_: (x, [4, x[3]], x[3:], x[3:]), outputs=4, gradient=gradient
    )


@functools.cache
def normalize_inference() -> ops.Custom:
    return kernel_operator("NormalizeInference", lambda x, *_: x)


@functools.cache
def max_pool(stride: int) -> ops.Custom:
    backward = kernel_operator("MaxPoolGradient", lambda x, *_: x)

    def gradient(x: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Any:
        return backward(x, settings, y, dy), settings

    return kernel_operator(
        "MaxPool", lambda x, _: [*strided(x, stride), x[3]], gradient=gradient, variant=(stride,)
    )


@functools.cache
def mean_pool() -> ops.Custom:
    backward = kernel_operator("MeanPoolGradient", lambda x, dy: x)

    def gradient(x: Tensor, y: Tensor, dy: Tensor) -> Any:
        return (backward(x, dy),)

    return kernel_operator("MeanPool", lambda x: [x[0], x[3]], gradient=gradient)


@functools.cache
def mix_rows() -> ops.Custom:
    backward = kernel_operator("MixRowsGradient", lambda table, *_: table)

    def gradient(table: Tensor, indices: Tensor, weights: Tensor, y: Tensor, dy: Tensor) -> Any:
        return backward(table, indices, weights, dy), indices, ops.zeros_like(weights)

    return kernel_operator(
        "MixRows", lambda table, indices, _: [indices[0], table[1]], gradient=gradient
    )


@functools.cache
def patch_moments(blocks: int, width: int) -> ops.Custom:
    return kernel_operator(
        "PatchMoments", lambda *_: [blocks, width, width], variant=(blocks, width)
    )


def precondition(layers: int) -> ops.Custom:
    return kernel_operator("Precondition", lambda scales, *rest: rest[:layers], outputs=layers)


def rescale(layers: int) -> ops.Custom:
    return kernel_operator("Rescale", lambda share, *rest: rest[:layers], outputs=layers)


def inner_product() -> ops.Custom:
    return kernel_operator("InnerProduct", lambda *_: [1])


def descend() -> ops.Custom:
    return kernel_operator("Descend", lambda *_: [1])


def orthogonal_descend() -> ops.Custom:
    return kernel_operator("OrthogonalDescend", lambda *_: [1])


def shared_sum(tensors: int) -> ops.Custom:
    return kernel_operator("SharedSum", lambda *shapes: shapes, outputs=tensors)
