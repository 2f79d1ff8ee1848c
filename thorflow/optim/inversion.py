"""Damped inverses of factors' diagonal blocks, and the choice of the rank that computes them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from thorflow.errors import DivergedError

log = logging.getLogger(__name__)

DAMPING_GROWTH = 10.0
ATTEMPTS = 50

Method = Callable[[Sequence[np.ndarray], Sequence[float]], Sequence[np.ndarray | None]]
"""(block + damping·I)⁻¹ for each block, or None where that is not positive definite."""


class Factor(NamedTuple):
    blocks: np.ndarray
    dimension: int
    damping: float
    name: str


def by_cholesky(blocks: Sequence[np.ndarray], dampings: Sequence[float]) -> list[np.ndarray | None]:
    return list(map(_cholesky_inverse, blocks, dampings))


def invert(factors: Sequence[Factor], method: Method = by_cholesky) -> list[np.ndarray]:
    """The last block's padding stays zero."""
    inverses = [np.zeros_like(factor.blocks) for factor in factors]
    open_blocks = []
    for factor, inverse in zip(factors, inverses, strict=True):
        for index in range(len(inverse)):
            left = factor.dimension - index * inverse.shape[-1]
            used = np.s_[index, :left, :left]
            open_blocks.append((factor, factor.blocks[used], inverse[used]))
    raised = {}
    for growth in DAMPING_GROWTH ** np.arange(ATTEMPTS):
        dampings = [growth * factor.damping for factor, _, _ in open_blocks]
        results = method([block for _, block, _ in open_blocks], dampings)
        for (factor, _, target), result in zip(open_blocks, results, strict=True):
            if result is not None:
                target[...] = result
            if growth > 1:
                raised[factor.name] = factor.damping, growth * factor.damping
        open_blocks = [each for each, r in zip(open_blocks, results, strict=True) if r is None]
        if not open_blocks:
            break
    else:
        raise DivergedError(f"THOR can't invert {open_blocks[0][0].name} at any damping")
    for name, change in raised.items():
        log.warning(
            "A block of %s would not invert; its damping was raised from %.3g to %.3g",
            name,
            *change,
        )
    return inverses


def _cholesky_inverse(block: np.ndarray, damping: float) -> np.ndarray | None:
    damped = np.array(block, np.float32, order="F")
    diagonal = np.diag_indices_from(damped)
    damped[diagonal] += np.float32(damping)
    root, failed = lapack.spotrf(damped, overwrite_a=True)
    if failed:
        return None
    upper, failed = lapack.spotri(root, overwrite_c=True)
    inverse: np.ndarray = upper + upper.T
    inverse[diagonal] /= 2
    return None if failed or not np.isfinite(inverse).all() else inverse


def assign_to_ranks(costs: Mapping[int, int], ranks: int) -> dict[int, int]:
    """Gives each layer, the costliest first, to the rank with the least work so far."""
    loads = [0] * ranks
    owners = {}
    for layer in sorted(costs, key=lambda layer: (-costs[layer], layer)):
        owners[layer] = loads.index(min(loads))
        loads[owners[layer]] += costs[layer]
    return owners
