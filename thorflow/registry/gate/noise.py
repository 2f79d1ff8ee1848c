"""Tells a loss from noise: whether a candidate is as good, worse, or too close to call."""

import math
from dataclasses import dataclass

import scipy

from thorflow.records.metric import Metric
from thorflow.registry.gate.scores import ROUNDING, Score, Z
from thorflow.settings import PromotionSettings

_MARGIN_OF_A_SHARE = 0.015
_RELATIVE_MARGIN = 0.05
MOST_RIVALS = 4
"""More would let a model in that is truly worse, if it comes night after night."""
RIVALS_FOR_AN_ALARM = 10
"""On little data only a lucky model is promoted, however few came before it."""


@dataclass(frozen=True)
class Standing:
    """A candidate against the champion, in the metric's units."""

    gain: Score
    """With the champion's luck, and whatever else is excused, already added."""
    debt: float
    """What the champion is behind the best one so far."""
    tolerance: float
    margin: float
    further_luck: float = 0.0
    """What the champion may have besides. It holds back an alarm, and promotes nothing."""

    @property
    def behind(self) -> float:
        return self.debt - self.gain.value

    @property
    def is_within_tolerance(self) -> bool:
        return self.behind <= self.tolerance + ROUNDING

    @property
    def is_as_good(self) -> bool:
        return self.is_within_tolerance and self.debt - self.gain.low <= self.margin + ROUNDING

    @property
    def is_worse(self) -> bool:
        return not self.is_within_tolerance and self.gain.high + self.further_luck < -ROUNDING

    def samples_to_settle(self, samples: int) -> int:
        """How many more would decide, if the difference stayed. Noise falls as their root."""
        if self.is_within_tolerance:
            noise = self.gain.value - self.gain.low
            room = self.margin - self.behind
        else:
            noise = self.gain.high + self.further_luck - self.gain.value
            room = -self.gain.value
        # A difference on the very edge would ask for endless samples, and will not stay there.
        room = max(room, self.margin / 4, noise / 30, ROUNDING)
        return rounded_up(samples * max((noise / room) ** 2 - 1, 0.1))


def margin_of(metric: Metric, champion: float, rules: PromotionSettings) -> float:
    if rules.margin is not None:
        return max(rules.margin, rules.tolerance)
    beyond = _MARGIN_OF_A_SHARE if metric.largest == 1 else _RELATIVE_MARGIN * abs(champion)
    return rules.tolerance + beyond


def luck(gain: Score, rivals: int, reused: float) -> float:
    """How far the best of so many equally good models leads by chance, by Blom's formula.

    `reused` is the share of the samples on which the champion was chosen. On others it has none.
    """
    count = max(rivals, 1)
    # Half of the difference's variance is the champion's.
    deviation = (gain.high - gain.low) / (2 * Z) / math.sqrt(2)
    return (
        float(scipy.special.ndtri((count - 0.375) / (count + 0.25))) * deviation * math.sqrt(reused)
    )


def rounded_up(number: float) -> int:
    """To two digits, as it is an estimate."""
    step = 10 ** max(0, math.floor(math.log10(number)) - 1)
    return math.ceil(number / step) * step
