"""Starts a network from a published model's weights."""

import logging

import safetensors.numpy
from mindspore import nn

from thorflow.distributed.jobs import ModelRef
from thorflow.models.parameters import overwrite
from thorflow.store.bundle import read_verified

_HEAD = "fc."

log = logging.getLogger(__name__)


def inherit(
    network: nn.Cell, classes: tuple[str, ...], parent: ModelRef, new_head: bool = False
) -> None:
    """The head's rows go by class name. A class that the parent lacks keeps its new row."""
    weights = safetensors.numpy.load(read_verified(parent.weights_url, parent.weights_sha256))
    places = {name: row for row, name in enumerate(() if new_head else parent.classes)}
    rows = {row: places[name] for row, name in enumerate(classes) if name in places}
    for parameter in network.get_parameters():
        values = weights[parameter.name]
        if parameter.name.startswith(_HEAD):
            values = parameter.asnumpy().copy()
            values[list(rows)] = weights[parameter.name][list(rows.values())]
        overwrite(parameter, values)
    log.info("Starting from weights that know %d of the %d classes", len(rows), len(classes))
