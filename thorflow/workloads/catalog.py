"""Finds a workload by its name: Thorflow's own, or one that a package has registered.

A store holds only the name, so what a model's record says can never run code that is not installed.
"""

import functools
import logging
import pkgutil
from collections.abc import Iterable
from importlib import metadata

from thorflow.data.targets.target import OtherTargetError, Watcher
from thorflow.errors import InputError
from thorflow.records.model import ModelRecord
from thorflow.records.preparation import Preparation
from thorflow.registry.gate.measure import Measure
from thorflow.settings import Settings
from thorflow.settings.stored import changes, to_values, values_by_key
from thorflow.workloads.workload import Workload

ENTRY_POINTS = "thorflow.workloads"
_BUILT_IN = {
    "classification": "thorflow.workloads.classification.workload:Classification",
    "detection": "thorflow.workloads.detection.workload:Detection",
    "tabular": "thorflow.workloads.tabular.workload:Tabular",
    "multilabel": "thorflow.workloads.classification.workload:MultiLabel",
    "regression": "thorflow.workloads.classification.workload:Regression",
    "tabular-multiclass": "thorflow.workloads.tabular.workload:TabularMultiClass",
    "tabular-regression": "thorflow.workloads.tabular.workload:TabularRegression",
}
"""The first is the default."""

log = logging.getLogger(__name__)


def workload_of(settings: Settings) -> Workload:
    if settings.workload:
        workload = workload_named(settings.workload)
    else:
        built_in = list(map(workload_named, _BUILT_IN))
        name = settings.model.name
        workload = next((each for each in built_in if name in each.networks), built_in[0])
    variant = workload.variants.get(settings.data.target or "")
    return workload_named(variant) if variant else workload


@functools.cache
def workload_named(name: str) -> Workload:
    if name in _BUILT_IN:
        return pkgutil.resolve_name(_BUILT_IN[name])()
    installed = metadata.entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join([*_BUILT_IN, *sorted(installed.names)])
        raise InputError(
            f"There is no workload {name}. Install its package, or choose from {known}."
        )
    return installed[name].load()()


def refuse_settings_of_others(settings: Settings) -> None:
    """A key that only other workloads take would have no effect."""
    workload = workload_of(settings)
    changed = [change.key for change in changes({}, to_values(settings))]
    others = list(map(workload_named, _BUILT_IN))
    foreign = [
        key for key in changed if not workload.owns(key) and any(each.owns(key) for each in others)
    ]
    if foreign:
        raise InputError(f"The {workload.name} workload does not take {' or '.join(foreign)}.")


def prepare_for_training(settings: Settings, watcher: Watcher = Watcher()) -> Preparation:
    assert settings.data.source is not None
    return prepare_labelled(settings.data.source, settings.store, settings, watcher)


def prepare_labelled(source: str, store: str, settings: Settings, watcher: Watcher) -> Preparation:
    """With the workload that suits the labels, which the result names."""
    workload = workload_of(settings)
    try:
        data = workload.prepare(source, store, settings.data, watcher)
    except OtherTargetError as found:
        if found.target not in workload.variants:
            raise
        log.info("%s", found)
        workload = workload_named(workload.variants[found.target])
        data = workload.prepare(source, store, settings.data, watcher)
    return data.model_copy(update={"workload": workload.name_for(data.classes)})


def measure_of(workload: str, newest_first: Iterable[ModelRecord]) -> Measure | None:
    """As the newest run had it. None if the workload is not installed here."""
    runs = (each for each in newest_first if each.workload == workload and each.settings)
    newest = next(runs, None)
    name = values_by_key(newest.settings or {}).get("promotion.metric") if newest else None
    try:
        return workload_named(workload).measure_by(name)
    except InputError:
        return None
