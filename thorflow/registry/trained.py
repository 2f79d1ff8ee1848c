"""The bundle that a finished training leaves in its run's folder."""

import numpy as np
import safetensors.numpy

from thorflow.records.model import ModelRef, TrainingCounts
from thorflow.registry.curves import FILE as HISTORY
from thorflow.registry.curves import Curves
from thorflow.storage.bundle import Bundle, read_verified
from thorflow.storage.folder import Folder
from thorflow.storage.formats import TRAINED

WEIGHTS, OPTIMIZER = "weights.safetensors", "optimizer.safetensors"


def write_trained(
    run: Folder,
    weights: dict[str, np.ndarray],
    state: dict[str, np.ndarray],
    history: Curves,
    counts: TrainingCounts,
) -> None:
    files = {WEIGHTS: safetensors.numpy.save(weights), HISTORY: history.encode()}
    files[OPTIMIZER] = safetensors.numpy.save(state)
    TRAINED.write(run / "trained", files, counts)


def open_trained(run: Folder) -> Bundle[TrainingCounts] | None:
    return TRAINED.open_if_whole(run / "trained")


def stored_weights(model: ModelRef) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(read_verified(model.weights_url, model.weights_sha256))
