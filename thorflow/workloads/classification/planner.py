"""The input size, the pace and the pitfalls of training a classifier."""

import statistics
import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from thorflow.cluster.plan import ClusterPlan, usable_cores
from thorflow.data.dataset import PreparedDataset
from thorflow.data.transforms import shape_of
from thorflow.models.family import count_outputs, find_family
from thorflow.settings import Settings
from thorflow.workloads.classification.balance import check_class_weights
from thorflow.workloads.planner import Planner

_LOOKED_AT = 32
_STRIDE = 32
_MOST_ENLARGEMENT = 4
_LEAST_SIZE = 128
_IMAGENET_SIZE = 224
_PHOTO_SIZE = 288
_TINY = 64
_FEW_FOR_NEW_WEIGHTS = 5000
_IMBALANCE = 10

_SHARE_OF_MATMUL_RATE = {"tuned": 1.1, "standard": 0.2}


class ImagePlanner(Planner):
    def input_size(self, settings: Settings, dataset: PreparedDataset, usual: int) -> int:
        """Small images are enlarged, since a pretrained network sees too little in them.

        A whole photo, squashed, shows things smaller than ImageNet's crops did, so it gets more
        pixels. Only a family's network is known to take any size.
        """
        side = _usual_side(dataset)
        if not settings.model.is_own and _IMAGENET_SIZE <= usual < side:
            return max(usual, _PHOTO_SIZE)
        enlarged = _STRIDE * round(_MOST_ENLARGEMENT * side / _STRIDE)
        return min(usual, max(_LEAST_SIZE, enlarged))

    def describe_input(self, settings: Settings) -> str:
        return f" at {settings.data.preprocessing.size} px"

    def check(self, settings: Settings, dataset: PreparedDataset) -> list[str]:
        count_outputs(settings.model, len(dataset.classes))
        check_class_weights(settings, dataset.classes)
        train = settings.train
        split = dataset.record.splits["train"]
        size = settings.data.preprocessing.size
        side = _usual_side(dataset)
        warnings = []
        if size <= _TINY and side >= 3 * size:
            warnings.append(
                f"Images of about {side} px are shrunk to {size} px, which loses most of their "
                "detail. Raise data.preprocessing.size, or use the recipe finetune."
            )
        if not train.start_from and side > _TINY and split.samples < _FEW_FOR_NEW_WEIGHTS:
            warnings.append(
                f"{split.samples:,} photos are too few to train a network from new weights. "
                "The recipe finetune starts from pretrained ones."
            )
        counts = [count for count in (split.per_class or {}).values() if count]
        balances = train.balanced_loss or train.class_weights or settings.data.balanced_sampling
        if counts and max(counts) >= _IMBALANCE * min(counts) and not (balances or train.loss):
            warnings.append(
                f"The classes have from {min(counts):,} to {max(counts):,} images, so the rare "
                "ones may never be found. Set train.balanced_loss=logits and "
                "promotion.metric=macro_recall."
            )
        return warnings

    def seconds_per_sample(self, settings: Settings, plan: ClusterPlan) -> float | None:
        family = find_family(settings.model.name)
        if family is None or plan.device != "CPU":
            return None
        trained = 1 - settings.train.frozen_stages / 4
        passes = 1 + 2 * trained  # The backward pass costs twice the forward one.
        work = family.costs[settings.model.name] * settings.data.preprocessing.size**2 * passes
        share = _SHARE_OF_MATMUL_RATE["standard" if plan.standard_operators else "tuned"]
        cores = usable_cores() * plan.node_counts[0]
        return work / (share * cores * _multiply_adds_per_second())


def _usual_side(dataset: PreparedDataset) -> int:
    """The median shorter side of the first images, which share a shard and are in random order."""
    split = dataset.split("train")
    first = range(min(len(split), _LOOKED_AT))
    return statistics.median_low(min(shape_of(split.image(position))) for position in first)


def _multiply_adds_per_second() -> float:
    """Of one core."""
    matrix = np.ones((512, 512), np.float32)
    with threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
    return len(matrix) ** 3 / seconds
