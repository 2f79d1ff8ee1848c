"""Damped inverses of factors' diagonal blocks, and the choice of the rank that computes them."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thorflow.errors import DivergedError
from thorflow.optim.places import Array, Place

log = logging.getLogger(__name__)

DAMPING_GROWTH = 10.0
ATTEMPTS = 50


class Factor(NamedTuple):
    blocks: Array
    dimension: int
    damping: float
    name: str


def invert(factors: Sequence[Factor], place: Place) -> list[Array]:
    """The last block's padding stays zero. Blocks of one width, from all layers, make one batch."""
    by_width = defaultdict(list)
    for index, factor in enumerate(factors):
        by_width[factor.blocks.shape[-1]].append(index)
    inverses: dict[int, Array] = {}
    for indices in by_width.values():
        inverses.update(
            zip(indices, _invert_alike([factors[i] for i in indices], place), strict=True)
        )
    return [inverses[index] for index in range(len(factors))]


def _invert_alike(factors: Sequence[Factor], place: Place) -> list[Array]:
    width = factors[0].blocks.shape[-1]
    counts = [len(factor.blocks) for factor in factors]
    owners = [factor for factor, count in zip(factors, counts, strict=True) for _ in range(count)]
    starts = width * np.concatenate([np.arange(count) for count in counts])
    used = np.minimum([owner.dimension for owner in owners] - starts, width)
    dampings = np.array([owner.damping for owner in owners])
    blocks = place.join([factor.blocks for factor in factors])
    for _ in range(ATTEMPTS):
        inverses, sound = place.invert(blocks, used, dampings)
        if sound.all():
            break
        dampings[~sound] *= DAMPING_GROWTH
    else:
        raise DivergedError(f"THOR can't invert {owners[int(sound.argmin())].name} at any damping")
    for factor, own in zip(factors, np.split(dampings, np.cumsum(counts)[:-1]), strict=True):
        if own.max() > factor.damping:
            message = "A block of %s would not invert; its damping was raised from %.3g to %.3g"
            log.warning(message, factor.name, factor.damping, own.max())
    return place.split(inverses, counts)


def assign_to_ranks(costs: Mapping[int, int], ranks: int) -> dict[int, int]:
    """Gives each layer, the costliest first, to the rank with the least work so far."""
    loads = [0] * ranks
    owners = {}
    for layer in sorted(costs, key=lambda layer: (-costs[layer], layer)):
        owners[layer] = loads.index(min(loads))
        loads[owners[layer]] += costs[layer]
    return owners
