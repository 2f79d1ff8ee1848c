"""A model's output for each validation sample, which is what the gate goes by."""

import contextlib

import numpy as np
import safetensors.numpy

from thorflow.errors import CorruptError
from thorflow.records.model import ModelRef
from thorflow.records.record import Record
from thorflow.registry.runs import Run
from thorflow.storage.formats import OUTPUTS


def write_outputs(run: Run, model: ModelRef, outputs: np.ndarray) -> None:
    files = {_name(model): safetensors.numpy.save({"outputs": outputs})}
    OUTPUTS.write(run.folder / "outputs", files, Record())


def read_outputs(run: Run, model: ModelRef) -> np.ndarray | None:
    """None if the run has none for these weights, and they must be computed again."""
    with contextlib.suppress(CorruptError):
        bundle = OUTPUTS.open(run.folder / "outputs")
        if bundle and _name(model) in bundle.files:
            return safetensors.numpy.load(bundle.read(_name(model)))["outputs"]
    return None


def _name(model: ModelRef) -> str:
    return f"{model.weights_sha256[:16]}.safetensors"
