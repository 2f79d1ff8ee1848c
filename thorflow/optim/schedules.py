"""Rate and damping as functions of the global step, so a resumed run stays on its curve."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from thorflow.data.order import SampleOrder
from thorflow.errors import InputError
from thorflow.settings import DampingSchedule, RateSchedule, Settings

Schedule = Callable[[int], float]


@dataclass(frozen=True)
class RunLength:
    steps_per_epoch: int
    steps: int

    def epoch_after(self, step: int) -> float:
        return (step + 1) / self.steps_per_epoch


def run_length(settings: Settings, order: SampleOrder) -> RunLength:
    if order.steps_per_epoch == 0:
        raise InputError(
            f"train.batch_size is {order.batch_size}, "
            f"but there are only {order.samples} training images"
        )
    per_epoch = max(1, (settings.train.epoch_size or order.samples) // order.batch_size)
    return RunLength(per_epoch, max(1, round(settings.train.epochs * per_epoch)))


def as_schedule(value: float | Schedule) -> Schedule:
    return value if callable(value) else lambda _: value


def rate_schedule(settings: RateSchedule, length: RunLength) -> Schedule:
    # By default 0 comes one step past the run, so that the last step still learns.
    end = settings.zero_at_epoch or length.epoch_after(length.steps)
    warm = settings.warmup_share * length.steps / length.steps_per_epoch

    def rate(step: int) -> float:
        epoch = length.epoch_after(step)
        if epoch >= end:
            return 0.0
        if epoch < warm:
            value = settings.warmup_from + (settings.peak - settings.warmup_from) * epoch / warm
        else:
            remaining = (end - epoch) / (end - warm)
            if settings.shape == "cosine":
                value = settings.peak * ((1 - math.cos(math.pi * remaining)) / 2)
            else:
                value = settings.peak * remaining**settings.power
        halvings = sum(epoch >= start for start in settings.halve_at_epochs)
        drops = sum(step >= round(at * length.steps) for at in settings.drop_at_shares)
        return float(value * 0.5**halvings * settings.drop_factor**drops)

    return rate


def damping_schedule(settings: DampingSchedule, length: RunLength) -> Schedule:
    period = settings.decay_epochs or length.steps / length.steps_per_epoch
    return lambda step: settings.initial * settings.decay ** (length.epoch_after(step) / period)
