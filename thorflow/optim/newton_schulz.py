"""Inverses from batched matrix products alone, which is what an accelerator is good at."""

import math

import numpy as np
from mindspore import Tensor, ops

# float32 can't tell a smaller eigenvalue from 0, beside a largest one of 1.
_LEAST_EIGENVALUE = 1e-8
# The scaled steps send the largest eigenvalue next to 0, and rounding must not take it past that.
_LARGEST_SCALE = 1.98
_FINAL_STEPS = 2


def invert(blocks: Tensor, used: np.ndarray, dampings: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """(block + damping·I)⁻¹ for the first `used` rows of each, and whether that worked."""
    is_used = np.arange(blocks.shape[-1]) < used[:, None]
    added = Tensor(np.where(is_used, dampings[:, None], 1).astype(np.float32))
    matrices, scaling, least = scaled(blocks, added)
    inverses = ops.broadcast_to(_identity(blocks.shape[-1]), blocks.shape)
    for scale in _scales(max(float(np.nanmin([*least.asnumpy(), 1])), _LEAST_EIGENVALUE)):
        inverses = step(matrices, inverses, scale)
    inverses, errors = finished(matrices, inverses, scaling, Tensor(is_used.astype(np.float32)))
    return inverses, errors.asnumpy() < 0.5


def diagonal(blocks: Tensor) -> Tensor:
    return (blocks * _identity(blocks.shape[-1])).sum(2)


def scaled(blocks: Tensor, added: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The damped blocks with eigenvalues of at most 1, their scaling, and a bound below those."""
    damped = blocks + added.unsqueeze(2) * _identity(blocks.shape[-1])
    # A unit diagonal, so that the error doesn't depend on the features' scales, as in Cholesky.
    roots = 1 / ops.sqrt(diagonal(damped))
    scaling = roots.unsqueeze(2) * roots.unsqueeze(1)
    scaling = scaling / ops.amax(ops.abs(damped * scaling).sum(2), 1).reshape(-1, 1, 1)
    return damped * scaling, scaling, ops.amin(added * diagonal(scaling), 1)


def step(matrices: Tensor, inverses: Tensor, scale: float) -> Tensor:
    """X ← sX(2I − sAX). With s near 2, it nearly quadruples a small eigenvalue of AX."""
    return inverses * (2 * scale) - ops.bmm(ops.bmm(inverses, matrices), inverses) * scale**2


def finished(
    matrices: Tensor, inverses: Tensor, scaling: Tensor, is_used: Tensor
) -> tuple[Tensor, Tensor]:
    """The inverses of the blocks themselves, and each one's largest error."""
    residuals = ops.bmm(inverses, matrices) - _identity(matrices.shape[-1])
    inverses = inverses * scaling * is_used.unsqueeze(2)
    # A maximum may pass over a NaN, but a sum does not.
    errors = ops.amax(ops.abs(residuals), (1, 2)) + ((residuals + inverses) * 0).sum((1, 2))
    return (inverses + inverses.transpose(0, 2, 1)) / 2, errors


@ops.constexpr
def _identity(width: int) -> Tensor:
    return Tensor(np.eye(width, dtype=np.float32))


def _scales(least: float) -> list[float]:
    """Pan and Schreiber's (1991). They follow from the bound, so no step waits for the device."""
    scales = []
    while not math.isclose(least, 1, rel_tol=1e-3):
        scales.append(min(2 / (1 + least), _LARGEST_SCALE))
        least = min(scales[-1] * end * (2 - scales[-1] * end) for end in (least, 1))
    return scales + [1.0] * _FINAL_STEPS
