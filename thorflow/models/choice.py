"""From a model's name to its network."""

from thorflow.layers.standard import Layers
from thorflow.models.outputs import count_outputs
from thorflow.models.resnet.network import DESIGNS, ResNet
from thorflow.records.model import Network
from thorflow.settings import ModelSettings


def build_network(model: ModelSettings | Network, classes: int, layers: Layers) -> ResNet:
    layers.epsilon = model.batch_norm_epsilon
    outputs = count_outputs(model, classes)
    return ResNet(DESIGNS[model.name], outputs, layers, model.shortcut, model.head_bias)
