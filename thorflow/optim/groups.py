"""Groups parameters by patterns for their names: which optimizer, weight decay and rate each has.

Dense parameters and embedding tables both go by this.
"""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mindspore import nn

from thorflow.errors import InputError
from thorflow.settings import OptimizerName, OptimizerSettings


class WeightOptions(NamedTuple):
    decay: float
    rate_factor: float


def route(network: nn.Cell, settings: OptimizerSettings) -> dict[str, OptimizerName]:
    """The optimizer of each trainable parameter. The first pattern that matches wins."""
    names = [weight.name for weight in network.trainable_params()]
    chosen: dict[str, OptimizerName] = {}
    for pattern, optimizer in settings.routes.items():
        for name in matching(names, [pattern], "routes"):
            chosen.setdefault(name, optimizer)
    return {name: chosen.get(name, settings.name) for name in names}


def weight_options(
    network: nn.Cell,
    weight_decay: float,
    no_decay: Sequence[str],
    rate_factors: Mapping[str, float] | None,
) -> dict[str, WeightOptions]:
    """By the name of each trainable parameter. All factors that match a name are multiplied."""
    names = [weight.name for weight in network.trainable_params()]
    exempt = matching(names, no_decay, "no_decay")
    groups = [
        (matching(names, [pattern], "rate_factors"), factor)
        for pattern, factor in (rate_factors or {}).items()
    ]
    return {
        name: WeightOptions(
            decay=0.0 if name in exempt else weight_decay,
            rate_factor=math.prod(factor for group, factor in groups if name in group),
        )
        for name in names
    }


def matching(names: Sequence[str], patterns: Sequence[str], setting: str) -> set[str]:
    matched: set[str] = set()
    for pattern in patterns:
        if not (found := {name for name in names if fnmatchcase(name, pattern)}):
            raise InputError(
                f"The {setting} pattern {pattern!r} matches no trainable parameter. "
                f"They have names such as {', '.join(names[:3])}"
            )
        matched |= found
    return matched
