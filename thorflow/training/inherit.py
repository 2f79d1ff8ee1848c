"""Starts a run from another model's weights, and maybe from its optimizer's state."""

import logging

import numpy as np
import safetensors.numpy

from thorflow.errors import InputError
from thorflow.parallel.state import State
from thorflow.records.model import ModelRef, StoredFile
from thorflow.registry.trained import stored_weights
from thorflow.storage.bundle import read_verified
from thorflow.training.objective import Objective
from thorflow.training.step import TrainStep

log = logging.getLogger(__name__)


def inherit(
    step: TrainStep,
    objective: Objective,
    parent: ModelRef,
    new_head: bool = False,
    optimizer_state: StoredFile | None = None,
) -> None:
    """The head's rows go by class name. A class that the parent lacks keeps its new row."""
    objective.check_parent(parent)
    model = objective.model
    places = {name: row for row, name in enumerate(() if new_head else parent.classes)}
    rows = {row: places[name] for row, name in enumerate(model.classes) if name in places}
    if parent.workload != model.workload:
        rows = {}
    own = {name: w for name, w in step.weights().items() if not objective.is_new(name, parent)}
    theirs = stored_weights(parent)
    head = set(objective.head)
    taken = {
        name: _fitted(name, array, theirs, rows if name in head else None)
        for name, array in own.items()
    }
    if optimizer_state:
        theirs = safetensors.numpy.load(read_verified(optimizer_state.url, optimizer_state.sha256))
        taken |= {
            name: _fitted(name, array, theirs, rows if _owner(name, own) in head else None)
            for name, array in step.optimizer_state().items()
        }
    step.take(taken)
    log.info("Starting from weights that know %d of the %d classes", len(rows), len(model.classes))


def _owner(state_name: str, weights: State) -> str | None:
    """The weight that a tensor of the optimizer's state has the shape of."""
    if state_name.startswith("adam_powers."):
        return None
    owners = [name for name in weights if state_name.endswith(f".{name}")]
    return max(owners, key=len, default=None)


def _fitted(name: str, own: np.ndarray, theirs: State, rows: dict[int, int] | None) -> np.ndarray:
    """`rows` is None outside the head."""
    shared_axes = slice(None) if rows is None else slice(1, None)
    if name not in theirs or theirs[name].shape[shared_axes] != own.shape[shared_axes]:
        raise InputError(
            f"train.start_from has no {name} of shape {own.shape}. "
            "It needs the same network, and for its state the same optimizer."
        )
    if rows is None:
        return theirs[name]
    values = own.copy()
    values[list(rows)] = theirs[name][list(rows.values())]
    return values
