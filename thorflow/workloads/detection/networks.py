"""From settings or a stored model to a detector in MindSpore."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from thorflow.layers.choice import choose_layers
from thorflow.layers.standard import Layers
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.faster_rcnn.host import detections
from thorflow.models.faster_rcnn.network import FasterRcnn
from thorflow.records.model import ModelSpec
from thorflow.settings import Execution, Settings
from thorflow.workloads.inference import Inference
from thorflow.workloads.predictions import check_finite


def training_layers(settings: Settings) -> Layers:
    """The tuned kernels have a gradient through frozen batch norm only in a graph."""
    kernels = settings.cluster.kernels if settings.cluster.mode == "graph" else "standard"
    layers = choose_layers(kernels, settings.train.precision, settings.train.float32_batch_norm)
    layers.epsilon = settings.model.batch_norm_epsilon
    return layers


class Detector:
    """One image at a time, and always in float32."""

    def __init__(
        self, model: ModelSpec, kernels: str = "auto", execution: Execution = Execution()
    ) -> None:
        self.design = DetectorShape(**model.signature)
        layers = choose_layers(kernels, "float32")
        layers.epsilon = model.model.batch_norm_epsilon
        network = FasterRcnn(model.model.name, self.design, len(model.classes), layers)
        self._network = Inference(network, execution)

    def load(self, weights: Mapping[str, np.ndarray]) -> Self:
        self._network.load(weights)
        return self

    def regions(self, canvas: np.ndarray) -> np.ndarray:
        regions = self._network.outputs(canvas[None])[0]
        check_finite(regions)
        return np.array(regions)

    def detect(self, canvas: np.ndarray) -> np.ndarray:
        return detections(self.regions(canvas), self.design)
