"""Deals whole groups to the two sides, so that each class has its share in validation."""

from typing import NamedTuple

import numpy as np

from thorflow.data.hashing import mixed, text_id
from thorflow.data.samples import Samples

VAL, NEW, TRAIN = 0, 1, 2
"""A sample's earlier side, in the order in which they are taken for validation."""
MOST_IMBALANCE = 2
"""Sides stay as they are while validation is within this factor of its share."""


class Deal(NamedTuple):
    is_val: np.ndarray
    is_rebalanced: bool


def side_of_groups(groups: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For each sample. Where its group has been on both sides, training wins."""
    joint = np.where(np.isin(groups, groups[sides == VAL]), VAL, NEW)
    return np.where(np.isin(groups, groups[sides == TRAIN]), TRAIN, joint)


def deal(samples: Samples, earlier: np.ndarray, share: float, seed: int) -> Deal:
    """`earlier` is the same throughout a group."""
    groups, group, sizes = np.unique(samples.groups, return_inverse=True, return_counts=True)
    side = np.full(len(groups), NEW)
    side[group] = earlier

    stratum = _rarest_classes(samples, group, len(groups))
    quota = np.maximum(1, np.floor(share * np.bincount(stratum, sizes) + 0.5))[stratum]
    excess = np.maximum(0, sizes - quota)
    draw = mixed(groups ^ np.uint64(text_id(f"split {seed}")))
    order = np.lexsort((draw, excess, side, stratum))
    chosen = np.empty(len(groups), bool)
    chosen[order] = _fill(stratum[order], sizes[order], quota[order])

    rank = np.argsort(order)[group]
    kept = _with_every_class_in_training(
        samples, rank, np.where(side == NEW, chosen, side == VAL)[group]
    )
    fresh = _with_every_class_in_training(samples, rank, chosen[group])
    if fresh.sum() <= MOST_IMBALANCE * kept.sum() <= MOST_IMBALANCE**2 * fresh.sum():
        return Deal(kept, False)
    return Deal(fresh, True)


def _rarest_classes(samples: Samples, group: np.ndarray, count: int) -> np.ndarray:
    """Of each group, as a rank by size."""
    totals = np.bincount(samples.labels)
    rarity = np.argsort(np.argsort(totals, kind="stable"))
    rarest = np.full(count, len(totals))
    np.minimum.at(rarest, group, rarity[samples.labels])
    return rarest


def _fill(stratum: np.ndarray, sizes: np.ndarray, quota: np.ndarray) -> np.ndarray:
    """Takes each stratum's first group, and the next ones while they bring it nearer its quota."""
    before = np.cumsum(sizes) - sizes
    before -= before[np.searchsorted(stratum, stratum)]
    return (before == 0) | (before + sizes / 2 < quota)


def _with_every_class_in_training(
    samples: Samples, rank: np.ndarray, is_val: np.ndarray
) -> np.ndarray:
    """A class that would lack training samples gets its last group back."""
    for label in np.setdiff1d(samples.labels[is_val], samples.labels[~is_val]):
        is_val = is_val & (rank != rank[samples.labels == label].max())
    return is_val
