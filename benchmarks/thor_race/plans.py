"""The ImageNet recipes on CIFAR-10, with their epochs, batch and refreshes in an epoch."""

from typing import Any

from thorflow.optim.refresh import RefreshClock, refreshing
from thorflow.optim.schedules import RunLength, damping_schedule, rate_schedule
from thorflow.recipes.load import load_settings
from thorflow.settings import Settings

IMAGES = 50_000
BATCH = 256
SEEDS = (1, 2, 3)
_ON_CIFAR = {
    "train": {"batch_size": BATCH, "precision": "auto", "loss_scale": {"initial": 1}},
    "model.outputs": 10,
    "data.preprocessing.size": 32,
    "optimizer.thor.interval": IMAGES // BATCH // 6,
    "cluster": {"device": "CPU", "ranks": 1},
}
_MOMENTUM = {
    "optimizer": {"name": "sgd", "weight_decay": 1e-4},
    "optimizer.rate": {
        "peak": 0.1, "shape": "cosine", "power": 1, "zero_at_epoch": 90, "halve_at_epochs": [],
    },
    "train.epochs": 90,
}  # fmt: skip
_AS_LONG_AS_THOR = {
    "train.epochs": 45,
    "optimizer": {"rate.zero_at_epoch": 45, "weight_decay": 5e-4},
}
RECIPES = {
    "thor": ("imagenet-thor",),
    "thor_as_mindspore": ("imagenet-thor",),
    "momentum": ("imagenet-thor", _MOMENTUM),
    "momentum_45": ("imagenet-thor", _MOMENTUM, _AS_LONG_AS_THOR),
    "thor_muon": ("imagenet-fast", {"data.augmentation.earlier_sizes": []}),
}


def settings_of(name: str, *changes: dict[str, Any]) -> Settings:
    recipe, *own = RECIPES[name]
    return load_settings(recipe, _ON_CIFAR, *own, *changes)


def length_of(settings: Settings) -> RunLength:
    return RunLength(IMAGES // BATCH, round(IMAGES // BATCH * settings.train.epochs))


def plan(name: str, seed: int) -> dict[str, Any]:
    """The schedules are Thorflow's own."""
    settings = settings_of(name)
    chosen = settings.optimizer
    length = length_of(settings)
    thor = refreshing(chosen.muon) if chosen.name == "thor_muon" else chosen.thor
    clock = RefreshClock(thor.interval, thor.interval_growth, length.steps_per_epoch)
    damping = damping_schedule(chosen.thor.damping, length)
    refreshes = {}
    while chosen.name != "sgd" and (step := int(clock.next_step)) < length.steps:
        refreshes[str(step)] = damping(step) if chosen.name == "thor" else chosen.muon.head_damping
        clock.refreshed(step)
    return settings.model_dump(mode="json", include={"optimizer", "model"}) | {
        "seed": seed,
        "batch_size": BATCH,
        "ranks": 8 if thor.average == "inverses" else 1,
        "as_mindspore": name == "thor_as_mindspore",
        "rates": list(map(rate_schedule(chosen.rate, length), range(length.steps))),
        "refreshes": refreshes,
    }


def plans() -> dict[str, dict[str, Any]]:
    return {f"{name}-{seed}": plan(name, seed) for name in RECIPES for seed in SEEDS}
