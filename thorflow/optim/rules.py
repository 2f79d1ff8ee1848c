"""One step of an optimizer on weights and their two slots, as NumPy arrays or as tensors."""

from typing import Any

Arrays = tuple[Any, Any, Any]


def ftrl(arrays: Arrays, gradient: Any, rate: Any, l1: float, l2: float) -> Arrays:
    """FTRL-proximal (McMahan et al., 2013) at a power of −0.5.

    The linear term z is kept times the rate. That is the same at a constant rate, and lets a
    schedule change the rate, even to 0, without rescaling what was learnt.
    """
    weights, squares, linear = arrays
    grown = squares + gradient * gradient
    # √grown − √squares, without its cancellation
    linear = linear + rate * gradient - gradient * gradient / (grown**0.5 + squares**0.5) * weights
    limit = rate * l1
    shrunk = (limit - linear) * (linear > limit) - (limit + linear) * (linear < -limit)
    return shrunk / (grown**0.5 + 2 * l2 * rate), grown, linear


def adam(
    arrays: Arrays, gradient: Any, rate: Any, step: int, decays: tuple[float, float], epsilon: float
) -> Arrays:
    """As MindSpore's operator computes it, with `step` from 1."""
    (weights, first, second), (of_first, of_second) = arrays, decays
    first = first * of_first + gradient * (1 - of_first)
    second = second * of_second + gradient * gradient * (1 - of_second)
    rate = rate * (1 - of_second**step) ** 0.5 / (1 - of_first**step)
    return weights - first * rate / (second**0.5 + epsilon), first, second


def momentum(arrays: Arrays, gradient: Any, rate: Any, kept: float, nesterov: bool) -> Arrays:
    weights, velocity, unused = arrays
    velocity = velocity * kept + gradient
    return weights - (velocity * kept + gradient if nesterov else velocity) * rate, velocity, unused
