"""The user's network, with seeded weights and the inputs that a family's network takes."""

import random
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn, ops

from thorflow.errors import InputError
from thorflow.models.own.loading import blamed_on, call_builder
from thorflow.settings import ModelSettings

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def build_own_network(model: ModelSettings, outputs: int, seed: int = 0) -> nn.Cell:
    """From channels-first images to logits."""
    random.seed(seed)
    ms.set_seed(seed)  # It seeds NumPy too.
    ms.manual_seed(seed)
    network = call_builder(model.name, outputs, model.args)
    with blamed_on(model.name):
        network.check_names_and_refresh_name()
        network.init_parameters_data()  # MindSpore would draw each at its first use.
    if other := [p for p in network.trainable_params() if p.dtype != ms.float32]:
        raise InputError(
            f"{model.name} has {other[0].name} in {other[0].dtype}. Keep the weights in float32, "
            "and set train.precision."
        )
    return network


def class_axes(model: ModelSettings) -> dict[str, int]:
    """The parameters that grow with the number of outputs, and the axis along which they do."""
    narrow, wide = (parameter_shapes(model, outputs) for outputs in (2, 3))
    return {
        name: next(axis for axis, size in enumerate(shape) if size != narrow[name][axis])
        for name, shape in wide.items()
        if name in narrow and shape != narrow[name]
    }


def parameter_shapes(model: ModelSettings, outputs: int) -> dict[str, tuple[int, ...]]:
    network = call_builder(model.name, outputs, model.args)
    network.check_names_and_refresh_name()
    return {parameter.name: parameter.shape for parameter in network.get_parameters()}


def compute_in(network: nn.Cell, dtype: Any, norm_dtype: Any) -> None:
    """The weights stay in float32."""
    if dtype == ms.float32:
        return
    network.to_float(dtype)
    for _, cell in network.cells_and_names():
        if isinstance(cell, _BATCH_NORMS):
            cell.to_float(norm_dtype)


class FromChannelsLast(nn.Cell):
    """Takes images as the loader makes them. The parameters keep their names."""

    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, images: Tensor) -> Tensor:
        return self.network(ops.transpose(images, (0, 3, 1, 2)))
