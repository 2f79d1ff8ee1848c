"""Damped inverses of a factor's diagonal blocks, and the choice of the rank that computes them."""

import logging
from collections.abc import Mapping

import numpy as np
from scipy.linalg import lapack

from thorflow.errors import DivergedError

log = logging.getLogger(__name__)

DAMPING_GROWTH = 10.0
ATTEMPTS = 50


def invert(blocks: np.ndarray, dimension: int, damping: float, name: str) -> np.ndarray:
    """(block + damping·I)⁻¹ for each block. The last block's padding stays zero."""
    inverses = np.zeros_like(blocks)
    width = blocks.shape[-1]
    highest = damping
    for index, block in enumerate(blocks):
        used = min(width, dimension - index * width)
        for raised in damping * DAMPING_GROWTH ** np.arange(ATTEMPTS):
            if (inverse := _cholesky_inverse(block[:used, :used], raised)) is not None:
                break
        else:
            raise DivergedError(f"THOR can't invert {name} at any damping")
        inverses[index, :used, :used] = inverse
        highest = max(highest, raised)
    if highest > damping:
        log.warning(
            "A block of %s would not invert; its damping was raised from %.3g to %.3g",
            *(name, damping, highest),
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
