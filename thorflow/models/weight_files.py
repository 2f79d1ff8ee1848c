"""Reads safetensors or a MindSpore checkpoint."""

from pathlib import Path

import mindspore as ms
import numpy as np
import safetensors

from thorflow.errors import InputError

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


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
