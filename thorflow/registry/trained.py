"""The bundle that a finished training leaves in its run's folder."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from thorflow.errors import CorruptError
from thorflow.records.model import ModelRef, ModelSpec, StoredFile
from thorflow.records.run import Trained
from thorflow.registry.curves import FILE as HISTORY
from thorflow.registry.curves import Curves
from thorflow.storage.bundle import Bundle, read_verified
from thorflow.storage.folder import Folder
from thorflow.storage.formats import TRAINED

WEIGHTS = "weights.safetensors"
OPTIMIZER = "optimizer.safetensors"
GRAPH = "graph.mindir"


def write_trained(
    run: Folder,
    weights: dict[str, np.ndarray],
    state: dict[str, np.ndarray],
    history: Curves,
    counts: Trained,
    others: Mapping[str, bytes] | None = None,
) -> None:
    files = {WEIGHTS: safetensors.numpy.save(weights), HISTORY: history.encode()}
    files[OPTIMIZER] = safetensors.numpy.save(state)
    TRAINED.write(run / "trained", {**files, **(others or {})}, counts)


def open_trained(run: Folder) -> Bundle[Trained] | None:
    return TRAINED.open_if_whole(run / "trained")


def model_in(bundle: Bundle, spec: ModelSpec) -> ModelRef:
    """Of a finished training, or of a version."""
    graph = None
    if GRAPH in bundle.files:
        graph = StoredFile(url=bundle.url(GRAPH), sha256=bundle.sha256(GRAPH))
    return spec.with_weights(bundle.url(WEIGHTS), bundle.sha256(WEIGHTS), graph)


def stored_graph(model: ModelRef) -> bytes:
    if model.graph is None:
        raise CorruptError(f"The model at {model.weights_url} has no graph, so it can't be run.")
    return read_verified(model.graph.url, model.graph.sha256)


def stored_weights(model: ModelRef) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(read_verified(model.weights_url, model.weights_sha256))
