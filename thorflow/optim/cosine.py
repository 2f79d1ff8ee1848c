"""The cosine schedule (Loshchilov and Hutter, 2017), without restarts."""

import math


def cosine_decay(remaining: float) -> float:
    """The share of the peak rate while `remaining` goes from 1 to 0."""
    return (1 - math.cos(math.pi * remaining)) / 2
