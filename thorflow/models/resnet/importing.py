"""Reads safetensors or a MindSpore checkpoint, and checks it against a network."""

import logging
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
import safetensors
import safetensors.numpy

from thorflow.errors import InputError
from thorflow.layers.standard import Layers
from thorflow.models.resnet.import_job import ImportJob
from thorflow.models.resnet.names import our_name
from thorflow.models.resnet.network import DESIGNS, ResNet

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}

log = logging.getLogger(__name__)


def import_weights(job: ImportJob) -> int:
    """Writes them under our names, and returns the number of the network's outputs."""
    found = read_weights(Path(job.file), job.origin)
    weights = {our_name(name): values for name, values in found.items()}
    if "fc.weight" not in weights or weights["fc.weight"].ndim != 2:
        raise InputError(f"{job.origin} has no last layer called fc, end_point or classifier.")
    outputs = len(weights["fc.weight"])
    network = ResNet(DESIGNS[job.architecture], outputs, Layers())
    shapes = {parameter.name: parameter.shape for parameter in network.get_parameters()}
    # A deeper network has all that a shallower one has.
    for name in [*shapes, *(name for name in weights if name.startswith("layer"))]:
        has, needs = weights[name].shape if name in weights else None, shapes.get(name)
        if has != needs and not name.endswith("num_batches_tracked"):
            raise InputError(
                f"{job.origin} is not a {job.architecture}: for {name} it has {has or 'nothing'}, "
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


def read_weights(file: Path, origin: str) -> dict[str, np.ndarray]:
    """The floating-point tensors, as float32."""
    try:
        if file.suffix == ".ckpt":
            tensors = ms.load_checkpoint(str(file))
            return {
                name: tensor.to(ms.float32).asnumpy()
                for name, tensor in tensors.items()
                if isinstance(tensor, ms.Tensor) and tensor.is_floating_point()
            }
        return {
            name: _float32(entry["dtype"], entry["data"]).reshape(entry["shape"])
            for name, entry in safetensors.deserialize(file.read_bytes())
            if entry["dtype"] in (*_FLOATS, "BF16")
        }
    except (ValueError, RuntimeError, safetensors.SafetensorError) as error:
        kind = "a MindSpore checkpoint" if file.suffix == ".ckpt" else "safetensors"
        raise InputError(f"{origin} is not {kind}, or is damaged: {error}") from error


def _float32(dtype: str, data: bytes) -> np.ndarray:
    if dtype == "BF16":  # NumPy lacks it. It is the upper half of a float32.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, _FLOATS[dtype]).astype(np.float32)


def import_weights_json(job: dict[str, Any]) -> int:
    return import_weights(ImportJob.model_validate(job))
