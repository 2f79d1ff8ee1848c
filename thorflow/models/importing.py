"""Checks a file of weights against a network, and writes them under that network's names."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from thorflow.errors import InputError
from thorflow.layers.standard import Layers
from thorflow.models.family import find_family
from thorflow.models.import_job import ImportJob
from thorflow.models.mindir import inference_graph
from thorflow.models.own.loading import blamed_on
from thorflow.models.own.network import build_own_network, class_axes
from thorflow.models.weight_files import read_weights

log = logging.getLogger(__name__)


def import_weights(job: ImportJob) -> int:
    """Returns the number of the network's outputs."""
    found = read_weights(Path(job.file), job.origin)
    name = job.model.name
    if family := find_family(name):
        found = family.adopt(found)
        outputs = _count_outputs(job, found, {f"{family.head}.weight": 0})
        if f"{family.head}.bias" not in found:
            log.info("Its last layer has no bias, so it gets one of zeros.")
            found[f"{family.head}.bias"] = np.zeros(outputs, np.float32)
        network = family.build(job.model, outputs, Layers())
    else:
        outputs = _count_outputs(job, found, class_axes(job.model))
        network = build_own_network(job.model, outputs)
    weights = {}
    for parameter in network.get_parameters():
        if not parameter.is_floating_point():  # Such as a table of indices, which it computes.
            weights[parameter.name] = parameter.asnumpy()
            continue
        has = found[parameter.name].shape if parameter.name in found else "nothing"
        if has != parameter.shape:
            raise InputError(
                f"{job.origin} does not fit {name}: for {parameter.name} it has {has}, and that "
                f"network {parameter.shape}. Check --arch and model.args."
            )
        if not np.isfinite(found[parameter.name]).all():
            raise InputError(f"{job.origin} has numbers that are not finite, in {parameter.name}.")
        weights[parameter.name] = found[parameter.name].astype(parameter.asnumpy().dtype)
    _refuse_further_layers(job, found.keys() - weights.keys(), set(weights))
    if not family:
        with blamed_on(name):
            Path(job.graph_output).write_bytes(inference_graph(network, job.image_size))
    safetensors.numpy.save_file(weights, job.output)
    return outputs


def _count_outputs(job: ImportJob, found: dict[str, np.ndarray], axes: dict[str, int]) -> int:
    if not axes:
        raise InputError(f"No parameter of {job.model.name} depends on `outputs`.")
    name, axis = list(axes.items())[-1]
    if name not in found or found[name].ndim <= axis:
        raise InputError(f"{job.origin} has no {name}, the last layer of {job.model.name}.")
    return int(found[name].shape[axis])


def _refuse_further_layers(job: ImportJob, unused: set[str], used: set[str]) -> None:
    """A deeper network has all that a shallower one has. An optimizer's state may be there too."""
    parts = {name.partition(".")[0] for name in used}
    if further := sorted(name for name in unused if name.partition(".")[0] in parts):
        raise InputError(
            f"{job.origin} has {further[0]}, which {job.model.name} lacks. "
            "Check --arch and model.args."
        )


def import_weights_json(job: dict[str, Any]) -> int:
    return import_weights(ImportJob.model_validate(job))
