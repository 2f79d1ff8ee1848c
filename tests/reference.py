"""Convolution and THOR in plain float64 NumPy. It shares no code with the product."""

import itertools

import numpy as np


def patches(x, window, stride, padding, dilation=None):
    """(images, *positions, channels · taps) of a channels-first x. Padding is (before, after)."""
    dilation = dilation or (1,) * len(window)
    x = np.pad(np.asarray(x, np.float64), [(0, 0), (0, 0), *padding])
    starts = [
        range(0, size - (k - 1) * d, s)
        for size, k, s, d in zip(x.shape[2:], window, stride, dilation, strict=True)
    ]
    rows = []
    for corner in itertools.product(*starts):
        box = (
            slice(c, c + (k - 1) * d + 1, d)
            for c, k, d in zip(corner, window, dilation, strict=True)
        )
        rows.append(x[:, :, *box].reshape(len(x), -1))
    return np.stack(rows, 1).reshape(len(x), *map(len, starts), -1)


def convolution(x, weight, stride, padding):
    """Channels-first y, and a function from dy to (dx, dweight)."""
    size = weight.shape[-1]
    columns = patches(x, (size, size), (stride, stride), [(padding, padding)] * 2)
    matrix = np.asarray(weight, np.float64).reshape(len(weight), -1)

    def backward(dy):
        dy = np.moveaxis(np.asarray(dy, np.float64), 1, -1)
        spread = (dy @ matrix).reshape(*dy.shape[:3], -1, size, size)
        height, width = x.shape[2:]
        dx = np.zeros((*x.shape[:2], height + 2 * padding, width + 2 * padding))
        for i, j in np.ndindex(dy.shape[1:3]):
            dx[:, :, i * stride : i * stride + size, j * stride : j * stride + size] += spread[
                :, i, j
            ]
        dweight = np.tensordot(dy, columns, ((0, 1, 2), (0, 1, 2))).reshape(weight.shape)
        return dx[:, :, padding : padding + height, padding : padding + width], dweight

    return np.moveaxis(columns @ matrix.T, -1, 1), backward


def block_moments(rows, block):
    """The mean of row · rowᵀ, with zeros outside its diagonal blocks."""
    rows = rows.reshape(-1, rows.shape[-1])
    owner = np.arange(rows.shape[1]) // block
    return rows.T @ rows / len(rows) * (owner[:, None] == owner[None, :])


def from_blocks(blocks, dimension):
    count, width, _ = blocks.shape
    matrix = np.zeros((count * width, count * width))
    for i, block in enumerate(blocks):
        matrix[i * width : (i + 1) * width, i * width : (i + 1) * width] = block
    assert not matrix[dimension:].any() and not matrix[:, dimension:].any()
    return matrix[:dimension, :dimension]


def damped_inverse(factor, damping, positions):
    return np.linalg.inv(factor + np.sqrt(damping / positions) * np.eye(len(factor)))


def preconditioned(gradient, a, g, positions, damping):
    matrix = gradient.reshape(len(gradient), -1)
    product = damped_inverse(g, damping, positions) @ matrix @ damped_inverse(a, damping, positions)
    return product.reshape(gradient.shape) / positions


def assert_close(actual, expected, tolerance=1e-4):
    """Within a share of the largest expected entry."""
    assert np.shape(actual) == np.shape(expected)
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())
