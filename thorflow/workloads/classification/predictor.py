"""Classifies images. On the CPU that runs in ONNX Runtime, as MindSpore takes seconds to import."""

import logging
from collections.abc import Callable

import numpy as np

from thorflow.cluster.plan import usable_cores
from thorflow.models.onnx.builder import INPUT, onnx_outline, used_weights
from thorflow.models.onnx.graphs import NotExportable, onnx_graph
from thorflow.models.onnx.session import onnx_session
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.workloads.predicting.images import ImagePredictor
from thorflow.workloads.predictions import Json

_PIXELS_AT_ONCE = 4 * 224**2

log = logging.getLogger(__name__)


class ImageClassifier(ImagePredictor):
    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        self._logits: Callable[[np.ndarray], np.ndarray]
        if device == "CPU":
            try:
                self._logits = OnnxClassifier(self.model).logits
                return
            except NotExportable:
                log.info("The network can't run as ONNX, so MindSpore runs it, more slowly.")
        self._logits = self.keep_rank().outputs

    def answers(self, inputs: list[np.ndarray], top: int) -> list[Json]:
        logits = self._logits(np.stack(inputs))[:, : len(self.classes)]
        return self.answers_for(logits, top)


class OnnxClassifier:
    def __init__(self, model: ModelRef) -> None:
        size = model.preprocessing.size
        weights = stored_weights(model)
        graph = onnx_graph(model, weights, (size, size))
        self._weights = used_weights(graph, weights)  # The session may go on reading them.
        outline = onnx_outline(graph, self._weights)
        self._session = onnx_session(outline, usable_cores(), self._weights)
        # A few at a time keep their activations in the processor's cache.
        self._at_once = max(1, _PIXELS_AT_ONCE // size**2)

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The images are channels-last."""
        starts = range(self._at_once, len(images), self._at_once)
        parts = np.split(images.transpose(0, 3, 1, 2), starts)
        return np.concatenate([self._session.run(None, {INPUT: part})[0] for part in parts])
