"""The width of a network's last layer."""

from thorflow.errors import InputError
from thorflow.records.model import Network
from thorflow.settings import ModelSettings


def count_outputs(model: ModelSettings | Network, classes: int) -> int:
    if model.outputs is not None and model.outputs < classes:
        raise InputError(f"model.outputs is {model.outputs}, but the data has {classes} classes")
    return model.outputs or classes
