"""From settings to a network on the layers that suit the device."""

import logging

import mindspore as ms

from thorflow.errors import InputError
from thorflow.kernels import build, operators
from thorflow.models.layers import Layers
from thorflow.models.resnet import DESIGNS, ResNet
from thorflow.models.tuned import TunedLayers
from thorflow.records.model import Network
from thorflow.settings import ModelSettings, Precision

log = logging.getLogger(__name__)


def choose_layers(
    kernels: str = "auto", precision: Precision = "auto", float32_batch_norm: bool = True
) -> Layers:
    on_cpu = ms.get_current_device().device_target == "CPU"
    if precision == "float16":
        if on_cpu and kernels == "auto":
            log.info("Using MindSpore's standard operators: the tuned kernels have no float16")
        return Layers(ms.float16, float32_batch_norm)
    if kernels == "auto" and operators.available():
        return TunedLayers(build.has_bfloat16() if precision == "auto" else precision == "bfloat16")
    if precision != "bfloat16":
        return Layers()
    if on_cpu:
        raise InputError("train.precision: on CPU, bfloat16 needs the tuned kernels")
    return Layers(ms.bfloat16, float32_batch_norm)


def build_network(model: ModelSettings | Network, classes: int, layers: Layers) -> ResNet:
    if model.outputs is not None and model.outputs < classes:
        raise InputError(f"model.outputs is {model.outputs}, but the data has {classes} classes")
    return ResNet(DESIGNS[model.name], model.outputs or classes, layers, model.shortcut)
