"""One step of THOR on a convolution and a dense layer, in float64 NumPy and nothing else."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def thor_directions(
    kernel: np.ndarray, matrix: np.ndarray, images: np.ndarray, labels: np.ndarray, damping: float
) -> list[np.ndarray]:
    """For an unpadded convolution, ReLU, a mean over the positions, and a dense layer."""
    windows = sliding_window_view(images.astype(np.float64), kernel.shape[2:], (2, 3))  # type: ignore[call-overload]
    patches = windows.transpose(0, 2, 3, 1, 4, 5).reshape(len(images), -1, kernel[0].size)
    hidden = patches @ kernel.reshape(len(kernel), -1).T
    pooled = np.maximum(hidden, 0).mean(1, keepdims=True)
    chances = np.exp(pooled @ matrix.T)
    at_logits = chances / chances.sum(2, keepdims=True) - np.eye(len(matrix))[labels, None]
    at_hidden = at_logits @ matrix * (hidden > 0) / patches.shape[1]

    def direction(inputs: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        positions = inputs.shape[1]
        x, dy = (each.reshape(-1, each.shape[2]) for each in (inputs, gradients))
        a, g = (
            each.T @ each / len(each) + np.sqrt(damping / positions) * np.eye(each.shape[1])
            for each in (x, dy)
        )
        return np.linalg.inv(g) @ (dy.T @ x / len(images)) @ np.linalg.inv(a) / positions

    return [direction(patches, at_hidden).reshape(kernel.shape), direction(pooled, at_logits)]
