"""From a model's name to its workload's predictor."""

import pkgutil
from typing import get_args

from thorflow.cluster.devices import choose_device
from thorflow.errors import InputError
from thorflow.registry.versions import using_model
from thorflow.settings import Device, Settings
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.predicting.predictor import Predictor

_DEVICES = ("auto", *get_args(Device))


def load_predictor(model: str, store: str | None, device: str) -> Predictor:
    if device not in _DEVICES:
        raise InputError(f"The device is {device!r}, but must be one of {', '.join(_DEVICES)}.")
    with using_model(model, Settings().store if store is None else store) as version:
        return predictor_of(version.record.workload)(version, choose_device(device))


def predictor_of(workload: str) -> type[Predictor]:
    return pkgutil.resolve_name(workload_named(workload).predictions.predictor)
