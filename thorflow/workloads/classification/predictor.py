"""Classifies images. A ResNet on the CPU needs no MindSpore, which takes seconds to import."""

from collections.abc import Callable

import numpy as np

from thorflow.cluster.plan import usable_cores
from thorflow.models.onnx_session import onnx_session
from thorflow.models.resnet.to_onnx import INPUT, to_onnx
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.settings.code import names_function
from thorflow.workloads.predicting.images import ImagePredictor
from thorflow.workloads.predictions import Json
from thorflow.workloads.ranked import ranked_predictions

_PIXELS_AT_ONCE = 4 * 224**2


class ImageClassifier(ImagePredictor):
    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        self._logits: Callable[[np.ndarray], np.ndarray]
        if device == "CPU" and not names_function(self.model.model.name):
            self._logits = OnnxResNet(self.model).logits
        else:
            self._logits = self.keep_rank().outputs

    def answers(self, inputs: list[np.ndarray], top: int) -> list[Json]:
        logits = self._logits(np.stack(inputs))[:, : len(self.classes)]
        return ranked_predictions(logits, self.classes, top, self.model.calibration)


class OnnxResNet:
    def __init__(self, model: ModelRef) -> None:
        size = model.preprocessing.size
        graph = to_onnx(
            stored_weights(model), size, {}, model.model.batch_norm_epsilon
        ).SerializeToString()
        self._session = onnx_session(graph, usable_cores())
        # A few at a time keep their activations in the processor's cache.
        self._at_once = max(1, _PIXELS_AT_ONCE // size**2)

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The images are channels-last."""
        starts = range(self._at_once, len(images), self._at_once)
        parts = np.split(images.transpose(0, 3, 1, 2), starts)
        return np.concatenate([self._session.run(None, {INPUT: part})[0] for part in parts])
