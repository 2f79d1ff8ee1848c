"""The batch and the length of a run, such that more data never gets fewer steps."""

import itertools
import math

from thorflow.cluster.plan import ClusterPlan
from thorflow.settings import Settings
from thorflow.workloads.catalog import workload_of

_LEAST_FOR_A_RANK = 8
"""Batch norm's statistics are too noisy with fewer samples."""
_BATCH_MULTIPLE = 8


def batch_and_epochs(settings: Settings, samples: int, plan: ClusterPlan) -> dict[str, float]:
    planner = workload_of(settings).planner
    batch = settings.train.batch_size
    ideal: float = batch
    if "train.batch_size" in settings.automatic:
        ideal = max(planner.batch_size(samples), _LEAST_FOR_A_RANK * plan.ranks)
        batch = _shareable(ideal, samples, plan)
    # By the unrounded batch, or the steps would fall wherever the batch is rounded up.
    steps = planner.steps(samples, ideal)
    per_epoch = max(1, (settings.train.epoch_size or samples) // batch)
    return {"train.batch_size": batch, "train.epochs": _as_epochs(steps, per_epoch)}


def _shareable(ideal: float, samples: int, plan: ClusterPlan) -> int:
    wanted = _BATCH_MULTIPLE * round(ideal / _BATCH_MULTIPLE)
    # With fewer nodes too, so that the run can go on after losing one.
    unit = math.lcm(*(count * plan.ranks_each for count in plan.node_counts))
    return unit * max(1, min(math.ceil(wanted / unit), samples // unit))


def _as_epochs(steps: int, per_epoch: int) -> float:
    """With the fewest decimals that still give those steps."""
    roundings = (round(steps / per_epoch, decimals) for decimals in itertools.count())
    return next(epochs for epochs in roundings if round(epochs * per_epoch) == steps)
