"""From a model's name to its network."""

from thorflow.errors import InputError
from thorflow.layers.standard import Layers
from thorflow.models.resnet.network import DESIGNS, ResNet
from thorflow.records.model import Network
from thorflow.settings import ModelSettings


def build_network(model: ModelSettings | Network, classes: int, layers: Layers) -> ResNet:
    return ResNet(DESIGNS[model.name], count_outputs(model, classes), layers, model.shortcut)


def count_outputs(model: ModelSettings | Network, classes: int) -> int:
    if model.outputs is not None and model.outputs < classes:
        raise InputError(f"model.outputs is {model.outputs}, but the data has {classes} classes")
    return model.outputs or classes
