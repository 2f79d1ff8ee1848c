"""The bundle that a finished training leaves in its run's folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from thorflow.storage.bundle import Bundle, open_bundle, write_bundle
from thorflow.storage.folder import Folder
from thorflow.training.history import FILE as HISTORY
from thorflow.training.history import History

KIND, VERSION = "trained", 1
WEIGHTS, OPTIMIZER = "weights.safetensors", "optimizer.safetensors"


def write_trained(
    run: Folder,
    weights: dict[str, np.ndarray],
    state: dict[str, np.ndarray],
    history: History,
    meta: Mapping[str, Any],
) -> None:
    files = {WEIGHTS: safetensors.numpy.save(weights), HISTORY: history.encode()}
    files[OPTIMIZER] = safetensors.numpy.save(state)
    write_bundle(run / "trained", KIND, VERSION, files, meta)


def open_trained(run: Folder) -> Bundle | None:
    return open_bundle(run / "trained", KIND, VERSION)
