"""What computes a run's steps. Another kind rounds differently, and so ends with other weights."""

import logging

import mindspore as ms

from thorflow.layers.kernels.processor import (
    choose_back_ends,
    prefers_bfloat16,
    warning_of_slower_kernels,
)
from thorflow.parallel.collectives import world
from thorflow.settings import Settings
from thorflow.training.step import TrainStep

log = logging.getLogger(__name__)


def describe_arithmetic(settings: Settings, step: TrainStep) -> str:
    tuned = step.optimizer.tuned
    precision = settings.train.precision
    if precision == "auto":
        precision = "bfloat16" if tuned and prefers_bfloat16() else "float32"
    kernels = "the tuned kernels" if tuned else "standard operators"
    if tuned and getattr(choose_back_ends(), precision):
        kernels += " and oneDNN"
    device = ms.get_current_device().device_target
    mode = settings.cluster.mode
    return f"{world()[1]} {device} rank(s) with {kernels} in {precision}, in {mode} mode"


def tell_of_slower_kernels(step: TrainStep) -> None:
    if step.optimizer.tuned and (warning := warning_of_slower_kernels()):
        log.info(warning)


def warn_of_other_arithmetic(before: str | None, now: str) -> None:
    """A warning and no refusal: a run that has lost a node or its compiler should still end."""
    if before not in (None, now):
        log.warning(
            "This run was on %s, and goes on with %s. It sees the same samples on the same "
            "schedule, but its weights will differ from those of an uninterrupted run.",
            before,
            now,
        )
