"""Fits the batch and the length of a run to a table's size."""

from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.settings import Settings
from thorflow.workloads.planner import Planner

_EPOCHS = 4
_LEAST_STEPS = 120
"""At Wide&Deep's rate, fewer steps favour the larger class, and more learn rows by heart."""
_LEAST_BATCH = 32
_MOST_BATCH = 256
_STEPS_PER_EPOCH = 120


class TablePlanner(Planner):
    automatic = ("train.batch_size", "train.epochs")

    def own_choices(
        self, settings: Settings, dataset: PreparedDataset, plan: ClusterPlan
    ) -> dict[str, float]:
        """The constant rate of MindSpore's recipe."""
        return {"optimizer.rate.peak": 0.00035, "optimizer.rate.power": 0}

    def batch_size(self, samples: int) -> float:
        return min(_MOST_BATCH, max(_LEAST_BATCH, samples / _STEPS_PER_EPOCH))

    def steps(self, samples: int, batch_size: float) -> int:
        # Rounded first, so that a float's last digit can't cost a step.
        per_epoch = int(round(samples / batch_size, 6))
        return max(_LEAST_STEPS, _EPOCHS * per_epoch)


class LongerPlanner(TablePlanner):
    """A number, or one of many classes, takes a finer fit than two classes do."""

    def own_choices(
        self, settings: Settings, dataset: PreparedDataset, plan: ClusterPlan
    ) -> dict[str, float]:
        return {"optimizer.rate.peak": 0.003, "optimizer.rate.power": 1}

    def steps(self, samples: int, batch_size: float) -> int:
        return 2 * super().steps(samples, batch_size)
