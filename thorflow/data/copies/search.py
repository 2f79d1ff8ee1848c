"""Links each new image to its copies, and looks closely at as few pairs as it can."""

from collections.abc import Callable, Iterable

import numpy as np

from thorflow.data.copies.fingerprints import aligned_distances, best_mirrors
from thorflow.data.copies.neighbours import NEAREST, Neighbours
from thorflow.data.groups import components

CANDIDATE = np.dtype(
    [("first", "i4"), ("second", "i4"), ("mirror", "i1"), ("distance", "f4"), ("is_likely", "?")]
)
"""`is_likely` is the fingerprints' own verdict, for where the pixels of one image are gone."""
Confirm = Callable[[np.ndarray], Iterable[bool]]
"""Whether each of some candidates shows the same photo twice."""

_NEIGHBOURS = (16, 128)
_MOST_PAIRS = 2_000_000
"""With many new images, each gets fewer neighbours."""
_WIDE = 256
_LEAST_CORRELATION = 0.78
_MOST_DISTANCE = 0.1
_LIKELY_DISTANCE = 0.03
_RIVAL_DISTANCE = 0.06
_PER_LEVEL = 1e-4
"""Among images of one shape, those of the nearest colour come first."""
_MOST_FAILURES = 3
"""An image whose nearest candidates are look-alikes has no copy among the farther ones."""


def find_copies(
    fingerprints: np.ndarray, known: int, linked: np.ndarray, confirm: Confirm
) -> np.ndarray:
    """New pairs of places. The first `known` images have been compared with each other before,
    which gave the pairs `linked`."""
    links = _Links(len(fingerprints), linked, confirm)
    distinct, equals = _distinct(fingerprints, known)
    links.try_out(equals)
    queries = np.flatnonzero(distinct >= known)
    neighbours = Neighbours(fingerprints[distinct], len(queries))

    def search(asked: np.ndarray, count: int) -> None:
        group = links.groups()
        batches = (distinct[pairs] for pairs in neighbours.pairs(asked, count))
        apart = (pairs[group[pairs[:, 0]] != group[pairs[:, 1]]] for pairs in batches)
        found = [_candidates(fingerprints, pairs) for pairs in apart]
        links.try_out(np.concatenate([np.zeros(0, CANDIDATE), *found]))

    search(queries, int(np.clip(_MOST_PAIRS // len(queries), *_NEIGHBOURS)))
    # In a large group, all of an image's nearest neighbours may be its own.
    group = links.groups()[distinct]
    crowded = queries[np.bincount(group)[group[queries]] > NEAREST // 2]
    search(crowded[np.unique(group[crowded], return_index=True)[1]], _WIDE)
    return links.pairs[len(linked) :]


class _Links:
    def __init__(self, count: int, pairs: np.ndarray, confirm: Confirm) -> None:
        self.pairs = pairs
        self._count = count
        self._confirm = confirm

    def groups(self) -> np.ndarray:
        return components(self._count, self.pairs)

    def try_out(self, candidates: np.ndarray) -> None:
        """In rounds of each group's nearest, so that linking n copies takes about n looks."""
        candidates = candidates[np.lexsort((candidates["second"], candidates["distance"]))]
        failures = np.zeros(self._count, np.int8)
        while len(candidates):
            group = self.groups()
            first = candidates["first"]
            second = candidates["second"]
            candidates = candidates[
                (group[first] != group[second]) & (failures[first] < _MOST_FAILURES)
            ]
            nearest = np.unique(candidates["first"], return_index=True)[1]
            # One look serves a pair of groups, whichever of the two asked.
            ends = np.sort([group[candidates[end][nearest]] for end in ("first", "second")], 0)
            chosen = np.sort(nearest[np.unique(ends, axis=1, return_index=True)[1]])
            tried = np.sort(candidates[chosen], order="first")
            # Among look-alikes, being near means nothing.
            rivals = self._near_groups(candidates, group)[tried["first"]] + failures[tried["first"]]
            tried["is_likely"] = (tried["distance"] <= _LIKELY_DISTANCE) & (rivals == 1)
            is_copy = np.fromiter(self._confirm(tried), bool, len(tried))
            failures[tried["first"][~is_copy]] += 1
            found = np.stack([tried["first"], tried["second"]], 1)[is_copy]
            self.pairs = np.concatenate([self.pairs, found])
            candidates = candidates[~np.isin(self._codes(candidates), self._codes(tried))]

    def _near_groups(self, candidates: np.ndarray, group: np.ndarray) -> np.ndarray:
        """How many each image has among its candidates."""
        near = candidates[candidates["distance"] <= _RIVAL_DISTANCE]
        pairs = np.unique(near["first"].astype(np.int64) * self._count + group[near["second"]])
        return np.bincount(pairs // self._count, minlength=self._count)

    def _codes(self, candidates: np.ndarray) -> np.ndarray:
        """The same for a pair in either order."""
        low, high = np.sort([candidates["first"], candidates["second"]], 0).astype(np.int64)
        return low * self._count + high


def _distinct(fingerprints: np.ndarray, known: int) -> tuple[np.ndarray, np.ndarray]:
    """The last image of each fingerprint, and each new image with the one before that shares its
    own. Equal vectors would crowd all others out of a search."""
    whole = fingerprints.view(f"V{fingerprints.itemsize}")
    order = np.argsort(whole, kind="stable")
    same_crc = np.flatnonzero(np.diff(fingerprints["crc"][order]) == 0)
    places = same_crc[whole[order[same_crc]] == whole[order[same_crc + 1]]]
    equals: np.ndarray = np.zeros(len(places), CANDIDATE)
    equals["first"] = order[places + 1]
    equals["second"] = order[places]
    return np.sort(np.delete(order, places)), equals[equals["first"] >= known]


def _candidates(fingerprints: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    first = fingerprints[pairs[:, 0]]
    second = fingerprints[pairs[:, 1]]
    mirrors, correlations = best_mirrors(first, second)
    is_near = correlations >= _LEAST_CORRELATION
    found: np.ndarray = np.zeros(is_near.sum(), CANDIDATE)
    found["first"], found["second"] = pairs[is_near].T
    found["mirror"] = mirrors[is_near]
    found["distance"] = aligned_distances(first[is_near], second[is_near], mirrors[is_near])
    colours = np.abs(first["colour"].astype(int) - second["colour"]).sum(1)[is_near]
    is_close = found["distance"] <= _MOST_DISTANCE
    found["distance"] += _PER_LEVEL * colours
    return found[is_close]
