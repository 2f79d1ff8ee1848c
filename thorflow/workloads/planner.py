"""What a workload can tell about a run before it trains."""

import math
from collections.abc import Mapping

from pydantic import JsonValue

from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.settings import Settings

_LEAST_STEPS = 40
_LEAST_EPOCHS = 3


class Planner:
    automatic: tuple[str, ...] = ()
    """The settings that are `auto` unless a recipe gives them."""

    def input_size(self, settings: Settings, dataset: PreparedDataset, usual: int) -> int:
        """For `data.preprocessing.size: auto`. `usual` is the size that the weights know."""
        return usual

    def trained_samples(self, settings: Settings, dataset: PreparedDataset) -> int:
        """Those that an epoch passes over."""
        return dataset.record.splits["train"].samples

    def batch_size(self, samples: int) -> float:
        """For `train.batch_size: auto`, before it is rounded. It must not outgrow the samples."""
        return min(128, max(16, 0.75 * math.sqrt(samples)))

    def steps(self, samples: int, batch_size: float) -> int:
        """For `train.epochs: auto`. A few samples need many passes, and many need few."""
        passes = 6 * (samples / 250) ** -0.3
        per_epoch = samples / batch_size
        return max(_LEAST_STEPS, int(passes * per_epoch), _LEAST_EPOCHS * int(per_epoch))

    def own_choices(
        self, settings: Settings, dataset: PreparedDataset, plan: ClusterPlan
    ) -> Mapping[str, JsonValue]:
        """Values for `auto` settings, by key, where a classifier's rules don't suit."""
        return {}

    def most_to_compare(self, settings: Settings, plan: ClusterPlan) -> int | None:
        """The samples on which `train.budget_minutes` lets each candidate be tried."""
        return None

    def for_poor_features(self, settings: Settings) -> Mapping[str, JsonValue]:
        """What to do in place of these `auto` settings, where frozen features fit poorly."""
        return {}

    def describe_input(self, settings: Settings) -> str:
        """What follows the network's name in the plan."""
        return ""

    def check(self, settings: Settings, dataset: PreparedDataset) -> list[str]:
        """Warnings of what won't work well. Raises InputError for what won't work at all."""
        return []

    def seconds_per_sample(self, settings: Settings, plan: ClusterPlan) -> float | None:
        """A rough guess, for a model that has not been trained this way before."""
        return None
