"""Checks a file of weights against a ResNet."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from thorflow.errors import InputError
from thorflow.layers.standard import Layers
from thorflow.models.import_job import ImportJob
from thorflow.models.resnet.names import our_name
from thorflow.models.resnet.network import DESIGNS, ResNet
from thorflow.models.weight_files import read_weights

log = logging.getLogger(__name__)


def import_weights(job: ImportJob) -> int:
    """Writes them under our names, and returns the number of the network's outputs."""
    found = read_weights(Path(job.file), job.origin)
    weights = {our_name(name): values for name, values in found.items()}
    if "fc.weight" not in weights or weights["fc.weight"].ndim != 2:
        raise InputError(f"{job.origin} has no last layer called fc, end_point or classifier.")
    outputs = len(weights["fc.weight"])
    if "fc.bias" not in weights:
        log.info("Its last layer has no bias, so it gets one of zeros.")
        weights["fc.bias"] = np.zeros(outputs, np.float32)
    network = ResNet(DESIGNS[job.model.name], outputs, Layers(), job.model.shortcut)
    shapes = {parameter.name: parameter.shape for parameter in network.get_parameters()}
    # A deeper network has all that a shallower one has.
    for name in [*shapes, *(name for name in weights if name.startswith("layer"))]:
        has, needs = weights[name].shape if name in weights else None, shapes.get(name)
        if has != needs and not name.endswith("num_batches_tracked"):
            raise InputError(
                f"{job.origin} is not a {job.model.name}: for {name} it has {has or 'nothing'}, "
                f"and that network {needs or 'nothing'}. Check --arch."
            )
    if bad := [name for name in shapes if not np.isfinite(weights[name]).all()]:
        raise InputError(f"{job.origin} has numbers that are not finite, in {bad[0]}.")
    if any("end_point" in name for name in found):
        log.warning(
            "The model zoo pads its strided layers on one side. Evaluate or fine-tune this."
        )
    safetensors.numpy.save_file({name: weights[name] for name in shapes}, job.output)
    return outputs


def import_weights_json(job: dict[str, Any]) -> int:
    return import_weights(ImportJob.model_validate(job))
