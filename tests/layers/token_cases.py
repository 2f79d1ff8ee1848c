"""Each kernel of ConvNeXt and of transformers, with its formula for NumPy or PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    kernel: str
    shapes: list
    formula: Callable
    """It takes a namespace with `erf`, `exp`, `tanh`, `einsum` and `pad`, and then the inputs."""
    settings: tuple = ()


def gelu(xp, x):
    return x * (1 + xp.erf(x / math.sqrt(2))) / 2


def tanh_gelu(xp, x):
    return x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def patches(xp, x, weight, bias):
    size = weight.shape[2]
    images, down, across = len(x), x.shape[1] // size, x.shape[2] // size
    cut = x[:, : down * size, : across * size].reshape(images, down, size, across, size, -1)
    return xp.einsum("nyixjc,ocij->nyxo", cut, weight) + bias


def depthwise(xp, x, weight, bias):
    size, (height, width) = weight.shape[2], x.shape[1:3]
    padded = xp.pad(x, size // 2)
    taps = np.ndindex(size, size)
    return bias + sum(
        padded[:, i : i + height, j : j + width] * weight[:, 0, i, j] for i, j in taps
    )


def layer_norm(xp, x, gamma, beta):
    centred = x - x.mean(-1)[..., None]
    return centred / ((centred**2).mean(-1)[..., None] + 1e-6) ** 0.5 * gamma + beta


def perceptron(xp, x, first, first_bias, second, second_bias):
    return gelu(xp, x @ first.T + first_bias) @ second.T + second_bias


def attention(xp, qkv, heads):
    parts = qkv.reshape(len(qkv), -1, 3, heads, qkv.shape[3] // (3 * heads))
    scores = xp.einsum("nqhd,nkhd->nhqk", parts[:, :, 0], parts[:, :, 1]) / parts.shape[4] ** 0.5
    weights = xp.exp(scores) / xp.exp(scores).sum(-1)[..., None]
    return xp.einsum("nhqk,nkhd->nqhd", weights, parts[:, :, 2]).reshape(*qkv.shape[:3], -1)


def cases(pixels, channels, size, half):
    """`pixels` are images, height and width, `channels` a multiple of 16 and `size` 3, 5 or 7."""
    x, vector, linear = (*pixels, channels), (channels,), ([1, 1, half],)
    images, height, width = pixels
    patch = 2 * size - 4
    picture = images, height + patch, width + patch, 3
    two_layers = [x, (48, channels), (48,), (channels, 48), vector]
    return [
        Case(
            "Linear",
            [(*pixels, 21), (channels, 21), vector],
            lambda _, x, w, b: x @ w.T + b,
            linear,
        ),
        Case(
            "Linear",
            [picture, (channels, 3, patch, patch), vector],
            patches,
            ([patch, patch, half],),
        ),
        Case("Perceptron", two_layers, perceptron, linear),
        Case("Depthwise", [x, (channels, 1, size, size), vector], depthwise),
        Case("LayerNormalize", [x, vector, vector], layer_norm, (np.array([1e-6]),)),
        Case("Attend", [(*pixels, 6 * channels)], partial(attention, heads=2), ([2, half],)),
        Case("Activate", [pixels], lambda _, x: x * (x > 0), ([0],)),
        Case("Activate", [pixels], gelu, ([1],)),
        Case("Activate", [pixels], tanh_gelu, ([2],)),
        Case("ScaledSum", [x, x, vector], lambda _, shortcut, y, gamma: shortcut + gamma * y),
    ]


def run(call, case, inputs, dy, threads):
    """The kernel's result, and its gradient for each input."""
    given = [*inputs, *case.settings]
    kept = [math.prod(dy.shape[:3]) * 48] if case.kernel == "Perceptron" else []
    y, *kept = call(case.kernel, given, [dy.shape, *kept], threads)
    passed = int(case.kernel == "ScaledSum")  # The shortcut's gradient needs no kernel.
    given = [*given[passed:], *kept, dy]
    return y, [dy] * passed + call(f"{case.kernel}Gradient", given, case.shapes[passed:], threads)
