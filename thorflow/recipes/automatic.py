"""Works out the settings that a recipe leaves as `auto`."""

import math
from collections.abc import Mapping
from typing import Any

from thorflow.data.dataset import PreparedDataset
from thorflow.data.transforms import Input
from thorflow.errors import InputError
from thorflow.models.importer import fetch_once
from thorflow.recipes.keys import by_key
from thorflow.recipes.length import batch_and_epochs
from thorflow.recipes.load import with_values
from thorflow.records.preparation import Preparation
from thorflow.records.run import Parent
from thorflow.registry.lineage import first_weights, named_parent
from thorflow.settings import ModelSettings, Settings
from thorflow.settings.code import names_function
from thorflow.settings.hub import hub_name
from thorflow.workloads.catalog import refuse_settings_of_others, workload_of
from thorflow.workloads.jobs import plan_run

_REFRESHES = 16
_OF_ANY_NETWORK = ("batch_norm_epsilon", "shortcut")
_OF_OWN_NETWORK = (*_OF_ANY_NETWORK, "head_bias")


def settle_network(settings: Settings) -> Settings:
    """Fetches the first weights, and takes what is `auto` from them."""
    if name := hub_name(first_weights(settings)):
        fetch_once(name, settings.store)
    if not settings.automatic:
        return settings
    parent = named_parent(settings)
    own = _own_version(parent, settings)
    inputs = _inputs(parent, settings)
    values: dict[str, Any] = {
        "data.preprocessing.mean": list(inputs.mean),
        "data.preprocessing.std": list(inputs.std),
        "data.preprocessing.interpolation": inputs.interpolation,
        # The whole photo, since a crop could cut out the one detail that matters.
        "data.preprocessing.fit": inputs.fit if own else "squash",
        "data.preprocessing.crop_share": inputs.crop_share if own else 1,
        "train.new_head": not own,
    }
    if "model.name" in settings.automatic:
        values["model.name"] = _network_of(parent)
    settled = _settled(settings, values)
    if parent and "model.name" in settings.automatic:
        keys = _OF_OWN_NETWORK if own else _OF_ANY_NETWORK
        unset = [k for k in keys if getattr(settings.model, k) == getattr(ModelSettings(), k)]
        settled = with_values(
            settled, {f"model.{k}": getattr(parent.model.model, k) for k in unset}
        )
    return settled


def settle_workload(settings: Settings, data: Preparation) -> Settings:
    """Its labels may be of another kind than was assumed."""
    if data.workload in ("", workload_of(settings).name):
        return settings
    settled = with_values(settings, {"workload": data.workload})
    refuse_settings_of_others(settled)
    return settled


def settle_for_data(settings: Settings, fingerprint: str) -> Settings:
    if not settings.automatic:
        return settings
    dataset = PreparedDataset(settings.store, fingerprint, settings.cluster.cache)
    planner = workload_of(settings).planner
    if "data.preprocessing.size" in settings.automatic:
        parent = named_parent(settings)
        size = _inputs(parent, settings).size
        if not _own_version(parent, settings):
            size = planner.input_size(settings, dataset, size)
        settings = _settled(settings, {"data.preprocessing.size": size})
    own = planner.own_choices(settings, dataset, plan_run(settings))
    settings = _settled(settings, own)
    samples = planner.trained_samples(settings, dataset)
    settings = _settled(settings, batch_and_epochs(settings, samples, plan_run(settings)))
    train = settings.train
    steps = train.epochs * max(1, (train.epoch_size or samples) // train.batch_size)
    thor = {
        "optimizer.thor.interval": refresh_interval(steps),
        "optimizer.thor.trust_ratio": trust_ratio(samples),
    }
    settings = _settled(settings, thor)
    defaults = by_key(Settings())
    return _settled(settings, {key: defaults[key] for key in settings.automatic})


def refresh_interval(steps: float) -> int:
    return min(100, max(2, round(steps / _REFRESHES)))


def trust_ratio(samples: int) -> float:
    """The fewer the samples, the less they may move the pretrained weights."""
    return round(0.12 * min(1, math.sqrt(samples / 2000)), 3)


def _own_version(parent: Parent | None, settings: Settings) -> bool:
    """Whether the run goes on from an earlier version of its own name."""
    return parent is not None and parent.name == settings.name


def _inputs(parent: Parent | None, settings: Settings) -> Input:
    return (parent and parent.model.preprocessing) or settings.data.preprocessing


def _network_of(parent: Parent | None) -> str:
    if parent is None:
        raise InputError(
            "model.name is auto, but there are no weights to take it from. Set it, or "
            "train.pretrained."
        )
    if names_function(name := parent.model.model.name):
        raise InputError(
            f"model.name is auto, but {parent.title} was made by the function {name}, and Thorflow "
            "runs no code that a store names. Set model.name."
        )
    return name


def _settled(settings: Settings, values: Mapping[str, Any]) -> Settings:
    return with_values(settings, {k: v for k, v in values.items() if k in settings.automatic})
