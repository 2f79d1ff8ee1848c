"""Inverses from batched matrix products alone, which is what an accelerator is good at."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, ops

# float32 can't tell a smaller eigenvalue from 0, beside a largest one of 1.
_LEAST_EIGENVALUE = 1e-8
# The scaled steps send the largest eigenvalue next to 0, and rounding must not take it past that.
_LARGEST_SCALE = 1.98
_FINAL_STEPS = 2


def by_products(blocks: Sequence[np.ndarray], dampings: Sequence[float]) -> list[np.ndarray | None]:
    """Blocks of one width, from all layers, make one batch."""
    by_width = defaultdict(list)
    results = dict[int, np.ndarray | None]()
    for index, block in enumerate(blocks):
        by_width[len(block)].append(index)
    for indices in by_width.values():
        batch = np.stack([blocks[index] for index in indices])
        own = np.array([dampings[index] for index in indices], np.float32)
        results.update(zip(indices, _invert(batch, own), strict=True))
    return [results[index] for index in range(len(blocks))]


def step(matrices: Tensor, inverses: Tensor, scale: float) -> Tensor:
    """X ← sX(2I − sAX). With s near 2, it nearly quadruples a small eigenvalue of AX."""
    return inverses * (2 * scale) - ops.bmm(ops.bmm(inverses, matrices), inverses) * scale**2


def residuals(matrices: Tensor, inverses: Tensor, identity: Tensor) -> Tensor:
    return ops.amax(ops.abs(ops.bmm(inverses, matrices) - identity), (1, 2))


def _invert(blocks: np.ndarray, dampings: np.ndarray) -> list[np.ndarray | None]:
    identity = np.eye(blocks.shape[-1], dtype=np.float32)
    with np.errstate(all="ignore"):
        damped = blocks + dampings[:, None, None] * identity
        # A unit diagonal, so that the error doesn't depend on the features' scales, as in Cholesky.
        roots = np.einsum("bii->bi", damped) ** -0.5
        scaling = roots[:, :, None] * roots[:, None, :]
        scaling /= np.abs(damped * scaling).sum(2).max(1)[:, None, None]
        # Every eigenvalue now lies between this bound and 1.
        least = np.nanmin([*(dampings * np.einsum("bii->bi", scaling).min(1)), 1])
        matrices = Tensor(damped * scaling)
    inverses = Tensor(np.broadcast_to(identity, blocks.shape).copy())
    for scale in _scales(max(float(least), _LEAST_EIGENVALUE)):
        inverses = step(matrices, inverses, scale)
    errors = residuals(matrices, inverses, Tensor(identity)).asnumpy()
    with np.errstate(all="ignore"):
        results = inverses.asnumpy() * scaling
        results = (results + results.transpose(0, 2, 1)) / 2
    sound = (errors < 0.5) & np.isfinite(results).all((1, 2))
    return [result if good else None for result, good in zip(results, sound, strict=True)]


def _scales(least: float) -> list[float]:
    """Pan and Schreiber's (1991). They follow from the bound, so no step waits for the device."""
    scales = []
    while not math.isclose(least, 1, rel_tol=1e-3):
        scales.append(min(2 / (1 + least), _LARGEST_SCALE))
        least = min(scales[-1] * end * (2 - scales[-1] * end) for end in (least, 1))
    return scales + [1.0] * _FINAL_STEPS
