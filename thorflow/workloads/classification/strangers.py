"""Finds the images that are unlike all others, by their features."""

import numpy as np

from thorflow.cluster.heartbeat import heart

_MOST_COMPARED = 5000
_AT_ONCE = 1024
_DEVIATION_OF_A_MEDIAN = 1.4826


def strangeness(features: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """By how many deviations each is further than usual from its nearest of another group."""
    directions = features - features.mean(0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    distances = np.empty(len(features))
    for start in range(0, len(features), _AT_ONCE):
        at = slice(start, start + _AT_ONCE)
        cosines = directions[at] @ directions[:_MOST_COMPARED].T
        cosines[groups[at, None] == groups[:_MOST_COMPARED]] = -1
        distances[at] = 1 - cosines.max(1)
        heart.beat()
    excess = distances - np.median(distances)
    return excess / (_DEVIATION_OF_A_MEDIAN * np.median(np.abs(excess)) + 1e-12)
