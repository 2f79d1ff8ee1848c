"""Chooses the layers that suit the device."""

import logging

import mindspore as ms

from thorflow.errors import InputError
from thorflow.layers.kernels import operators
from thorflow.layers.kernels.processor import prefers_bfloat16
from thorflow.layers.standard import Layers
from thorflow.layers.tuned import TunedLayers
from thorflow.settings import Precision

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
        return TunedLayers(prefers_bfloat16() if precision == "auto" else precision == "bfloat16")
    if precision != "bfloat16":
        return Layers()
    if on_cpu:
        raise InputError("train.precision: on CPU, bfloat16 needs the tuned kernels")
    return Layers(ms.bfloat16, float32_batch_norm)
