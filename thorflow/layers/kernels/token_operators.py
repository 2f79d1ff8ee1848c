"""The kernels of ConvNeXt and of transformers, as MindSpore operators. Channels come last."""

import functools
import math
from enum import IntEnum
from typing import Any

from mindspore import Tensor, ops

from thorflow.layers.kernels.operators import Shape, kernel_operator, strided


class Curve(IntEnum):
    """As in elementwise.cpp."""

    RELU = 0
    GELU = 1
    TANH_GELU = 2


def _backward(name: str, inputs: int) -> ops.Custom:
    """It gives the gradients of its first `inputs` tensors."""
    if inputs == 1:
        return kernel_operator(f"{name}Gradient", lambda x, *_: x)
    return kernel_operator(f"{name}Gradient", lambda *shapes: shapes[:inputs], outputs=inputs)


def _with_weight_and_bias(name: str, shape: Any, variant: object = ()) -> ops.Custom:
    backward = _backward(name, 3)

    def gradient(
        x: Tensor, weight: Tensor, bias: Tensor, settings: Tensor, y: Tensor, dy: Tensor
    ) -> Any:
        dx, dweight, dbias = backward(x, weight, bias, settings, dy)
        return dx, dweight, dbias, settings

    return kernel_operator(name, shape, gradient=gradient, variant=variant)


@functools.cache
def linear(size: int) -> ops.Custom:
    """On patches of that size, which do not overlap."""

    def shape(x: Shape, weight: Shape, *_: Shape) -> Shape:
        return [*strided(x, size, size), weight[0]]

    return _with_weight_and_bias("Linear", shape, (size,))


@functools.cache
def layer_normalize() -> ops.Custom:
    return _with_weight_and_bias("LayerNormalize", lambda x, *_: x)


@functools.cache
def depthwise() -> ops.Custom:
    backward = _backward("Depthwise", 3)

    def gradient(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, dy: Tensor) -> Any:
        return backward(x, weight, bias, dy)

    return kernel_operator("Depthwise", lambda x, *_: x, gradient=gradient)


@functools.cache
def perceptron(bfloat16: bool) -> ops.Custom:
    backward = _backward("Perceptron", 5)

    def shapes(x: Shape, first: Shape, _: Shape, second: Shape, *__: Shape) -> Any:
        return [*x[:3], second[0]], [math.prod(x[:3]) * first[0] // (1 + bfloat16)]

    def gradient(
        x: Tensor,
        first: Tensor,
        first_bias: Tensor,
        second: Tensor,
        second_bias: Tensor,
        settings: Tensor,
        out: Any,
        dout: Any,
    ) -> Any:
        found = backward(x, first, first_bias, second, second_bias, settings, out[1], dout[0])
        return found[0], found[1], found[2], found[3], found[4], settings

    return kernel_operator("Perceptron", shapes, 2, gradient, (bfloat16,))


@functools.cache
def attend() -> ops.Custom:
    backward = _backward("Attend", 1)

    def gradient(qkv: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Any:
        return backward(qkv, settings, dy), settings

    return kernel_operator("Attend", lambda qkv, _: [*qkv[:3], qkv[3] // 3], gradient=gradient)


@functools.cache
def activate(curve: Curve) -> ops.Custom:
    backward = _backward("Activate", 1)
    # The next layer keeps y anyway, so with ReLU x can be freed.
    from_output = curve is Curve.RELU

    def gradient(x: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Any:
        return backward(y if from_output else x, settings, dy), settings

    return kernel_operator("Activate", lambda x, _: x, gradient=gradient, variant=(curve.name,))


@functools.cache
def scaled_sum() -> ops.Custom:
    backward = _backward("ScaledSum", 2)

    def gradient(shortcut: Tensor, branch: Tensor, gamma: Tensor, y: Tensor, dy: Tensor) -> Any:
        dbranch, dgamma = backward(branch, gamma, dy)
        return dy, dbranch, dgamma

    return kernel_operator("ScaledSum", lambda x, *_: x, gradient=gradient)
