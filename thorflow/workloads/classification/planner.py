"""The input size, the pace and the pitfalls of training a classifier."""

import math
import statistics
import timeit

import numpy as np
from pydantic import JsonValue
from threadpoolctl import threadpool_limits

from thorflow.cluster.plan import ClusterPlan, usable_cores
from thorflow.data.dataset import PreparedDataset
from thorflow.data.hashing import mixed
from thorflow.data.samples import Samples
from thorflow.data.transforms import shape_of
from thorflow.errors import InputError
from thorflow.models.family import Family, count_outputs, find_family
from thorflow.registry.lineage import first_weights
from thorflow.settings import Augmentation, Settings
from thorflow.workloads.catalog import workload_of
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
STAGES = 4
_FEWEST_TO_UNFREEZE = 100
_SHORTER_AT_NIGHT = 4
_INTERVAL_AT_NIGHT = 16
"""A short run would otherwise spend half its time on THOR's refreshes."""
_HELD_ONE_IN = 10
_FEWEST_HELD = 10
_MANY_FOR_THE_CHECK = 5000
_MOST_KEPT_IMAGES = 10_000
"""Their activations take 2 to 3 GB."""

_SHARE_OF_MATMUL_RATE = {"tuned": 1.1, "standard": 0.2}


class ImagePlanner(Planner):
    def input_size(self, settings: Settings, dataset: PreparedDataset, usual: int) -> int:
        """Small images are enlarged, since a pretrained network sees too little in them.

        A whole photo, squashed, shows things smaller than ImageNet's crops did, so it gets more
        pixels. Only a family's network is known to take any size.
        """
        family = find_family(settings.model.name)
        if family and family.fine_tuning.size:
            return family.fine_tuning.size
        side = _usual_side(dataset)
        if not settings.model.is_own and _IMAGENET_SIZE <= usual < side:
            return max(usual, _PHOTO_SIZE)
        enlarged = _STRIDE * round(_MOST_ENLARGEMENT * side / _STRIDE)
        return min(usual, max(_LEAST_SIZE, enlarged))

    def own_choices(
        self, settings: Settings, dataset: PreparedDataset, plan: ClusterPlan
    ) -> dict[str, JsonValue]:
        train = settings.train
        model = settings.model
        family = find_family(model.name)
        usual = (family or Family).fine_tuning
        samples = dataset.record.splits["train"].samples
        is_plain = model.head_bias and not (model.outputs or train.loss)
        has_one_class = workload_of(settings).name == "classification"
        stages = usual.frozen_stages
        if not usual.mirrors and samples < _FEWEST_TO_UNFREEZE:
            stages = STAGES
        choices: dict[str, JsonValue] = {
            "train.fit_head": bool(family and is_plain and first_weights(settings)),
            "train.frozen_stages": stages if family else 0,
            "train.balanced_loss": "logits" if has_one_class and not train.loss else None,
            "promotion.metric": "macro_recall" if has_one_class else None,
            "data.augmentation.flip": usual.mirrors,
            "optimizer.rate.peak": usual.rate,
        }
        if usual.trust_ratio:
            choices["optimizer.thor.trust_ratio"] = usual.trust_ratio
        if family and "train.epochs" in settings.automatic:
            choices |= self._length(_with_choices(settings, choices), samples, plan)
        return choices

    def _length(self, settings: Settings, samples: int, plan: ClusterPlan) -> dict[str, JsonValue]:
        """Fewer epochs than usual for a warm start, and for what is left of a budget."""
        train = settings.train
        batch = self.batch_size(samples)
        choices: dict[str, JsonValue] = {}
        usual = epochs = self.steps(samples, batch) * batch / samples
        if train.fit_head and not train.new_head and keeps_activations(settings, samples):
            epochs = max(1, usual / _SHORTER_AT_NIGHT)
            choices["optimizer.thor.interval"] = _INTERVAL_AT_NIGHT
        if train.budget_minutes and (each := self.seconds_per_sample(settings, plan)):
            passes = 1 + bool(train.candidates)
            left = 60 * train.budget_minutes - passes * samples * _forward_seconds(settings, plan)
            affordable = math.floor(2 * left / (samples * each)) / 2
            if affordable < 1 and train.fit_head and "train.frozen_stages" in settings.automatic:
                return {"train.frozen_stages": STAGES, "train.epochs": 1}
            epochs = min(epochs, max(0.5, affordable))
        return choices | ({"train.epochs": round(epochs, 1)} if epochs < usual else {})

    def trained_samples(self, settings: Settings, dataset: PreparedDataset) -> int:
        if settings.train.fit_head:
            return int((~held_for_the_check(dataset.samples("train"))).sum())
        return super().trained_samples(settings, dataset)

    def describe_input(self, settings: Settings) -> str:
        stages = settings.train.frozen_stages
        frozen = f" with {stages} of its {STAGES} stages frozen" if stages else ""
        return f" at {settings.data.preprocessing.size} px{frozen}"

    def most_to_compare(self, settings: Settings, plan: ClusterPlan) -> int | None:
        if not (settings.train.budget_minutes and (each := _forward_seconds(settings, plan))):
            return None
        share = 60 * settings.train.budget_minutes / 3 / len(settings.train.candidates)
        return 100 * max(1, int(share / each / 100))

    def for_poor_features(self, settings: Settings) -> dict[str, JsonValue]:
        trains_one_stage = settings.train.frozen_stages == STAGES - 1
        return {"train.frozen_stages": STAGES - 2} if trains_one_stage else {}

    def check(self, settings: Settings, dataset: PreparedDataset) -> list[str]:
        count_outputs(settings.model, len(dataset.classes))
        check_class_weights(settings, dataset.classes)
        train = settings.train
        split = dataset.record.splits["train"]
        size = settings.data.preprocessing.size
        side = _usual_side(dataset)
        family = find_family(settings.model.name)
        smallest = min((size, *settings.data.augmentation.earlier_sizes))
        if family and smallest < family.least_size:
            raise InputError(
                f"{settings.model.name} needs images of at least {family.least_size} px, not "
                f"{smallest}. Raise data.preprocessing.size."
            )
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
        balances = balances or workload_of(settings).name != "classification"
        if counts and max(counts) >= _IMBALANCE * min(counts) and not (balances or train.loss):
            warnings.append(
                f"The classes have from {min(counts):,} to {max(counts):,} images, so the rare "
                "ones may never be found. Set train.balanced_loss=logits and "
                "promotion.metric=macro_recall."
            )
        return warnings

    def seconds_per_sample(self, settings: Settings, plan: ClusterPlan) -> float | None:
        if not (forward := _forward_seconds(settings, plan)):
            return None
        trained = 1 - settings.train.frozen_stages / STAGES
        frozen = 0 if keeps_activations(settings, 0) else 1 - trained
        # A backward pass costs two forward ones.
        return forward * (frozen + 3 * max(trained, 0.01))


def keeps_activations(settings: Settings, samples: int) -> bool:
    """If so, training runs only the stages that learn."""
    train = settings.train
    is_constant = settings.data.augmentation == Augmentation() and train.frozen_stages > 0
    return train.fit_head and is_constant and samples <= _MOST_KEPT_IMAGES


def held_for_the_check(samples: Samples) -> np.ndarray:
    """A tenth of the groups, and less of many. They are the same from night to night."""
    one_in = _HELD_ONE_IN * 2 ** int(math.log2(max(1, len(samples) / _MANY_FOR_THE_CHECK)))
    held = mixed(mixed(samples.groups)) % np.uint64(one_in) == 0
    is_rare = np.bincount(samples.labels)[samples.labels] < 2 * _HELD_ONE_IN
    held &= ~np.isin(samples.groups, samples.groups[is_rare])
    return held & (_FEWEST_HELD <= held.sum() <= len(samples) / 4)


def _with_choices(settings: Settings, choices: dict[str, JsonValue]) -> Settings:
    """Those that decide the pace."""
    chosen = {key: value for key, value in choices.items() if key in settings.automatic}
    train = {key.removeprefix("train."): chosen[key] for key in chosen if key.startswith("train.")}
    flip = chosen.get("data.augmentation.flip", settings.data.augmentation.flip)
    augmentation = settings.data.augmentation.model_copy(update={"flip": flip})
    data = settings.data.model_copy(update={"augmentation": augmentation})
    return settings.model_copy(
        update={"train": settings.train.model_copy(update=train), "data": data}
    )


def _forward_seconds(settings: Settings, plan: ClusterPlan) -> float:
    """For one image. It is 0 where nothing tells."""
    family = find_family(settings.model.name)
    if family is None or plan.device != "CPU":
        return 0
    work = family.costs[settings.model.name] * settings.data.preprocessing.size**2
    share = _SHARE_OF_MATMUL_RATE["standard" if plan.standard_operators else "tuned"]
    return work / (share * usable_cores() * plan.node_counts[0] * _multiply_adds_per_second())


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
