"""Starts a run from another model's weights, and maybe from its optimizer's state."""

import logging

import numpy as np
import safetensors.numpy

from thorflow.errors import InputError
from thorflow.records.model import ModelRef, StoredFile
from thorflow.storage.bundle import read_verified
from thorflow.training.step import State, TrainStep

_HEAD = ("fc.weight", "fc.bias")

log = logging.getLogger(__name__)


def inherit(
    step: TrainStep,
    model: ModelRef,
    parent: ModelRef,
    new_head: bool = False,
    optimizer_state: StoredFile | None = None,
) -> None:
    """The head's rows go by class name. A class that the parent lacks keeps its new row."""
    if model.columns and parent.columns and model.columns.categorical != parent.columns.categorical:
        raise InputError("train.start_from has other categorical columns than this data.")
    places = {name: row for row, name in enumerate(() if new_head else parent.classes)}
    rows = {row: places[name] for row, name in enumerate(model.classes) if name in places}
    own = step.weights()
    theirs = safetensors.numpy.load(read_verified(parent.weights_url, parent.weights_sha256))
    taken = {name: _fitted(name, array, theirs, rows) for name, array in own.items()}
    if optimizer_state:
        theirs = safetensors.numpy.load(read_verified(optimizer_state.url, optimizer_state.sha256))
        taken |= {
            name: _fitted(name, array, theirs, rows)
            for name, array in step.optimizer_state().items()
        }
    step.take(taken)
    log.info("Starting from weights that know %d of the %d classes", len(rows), len(model.classes))


def _fitted(name: str, own: np.ndarray, theirs: State, rows: dict[int, int]) -> np.ndarray:
    is_head = name.endswith(_HEAD) and not name.startswith("adam_powers.")
    if name not in theirs or theirs[name].shape[is_head:] != own.shape[is_head:]:
        raise InputError(
            f"train.start_from has no {name} of shape {own.shape}. "
            "It needs the same network, and for its state the same optimizer."
        )
    if not is_head:
        return theirs[name]
    values = own.copy()
    values[list(rows)] = theirs[name][list(rows.values())]
    return values
