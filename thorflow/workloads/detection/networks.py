"""From settings or a stored model to a detector in MindSpore."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from mindspore import Tensor

from thorflow.errors import DivergedError
from thorflow.layers.choice import choose_layers
from thorflow.layers.standard import Layers
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.faster_rcnn.host import detections
from thorflow.models.faster_rcnn.network import FasterRcnn
from thorflow.records.model import ModelSpec
from thorflow.settings import Execution, Settings
from thorflow.tensors.parameters import overwrite
from thorflow.training.runtime import compiled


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
        self._network = network.set_train(False)

        def regions(images: Tensor) -> Tensor:
            return network(images)

        self._regions = compiled(regions, execution)

    def load(self, weights: Mapping[str, np.ndarray]) -> Self:
        for parameter in self._network.get_parameters():
            overwrite(parameter, weights[parameter.name])
        return self

    def regions(self, canvas: np.ndarray) -> np.ndarray:
        regions = self._regions(Tensor(canvas[None])).asnumpy()[0]
        if not np.isfinite(regions).all():
            raise DivergedError("The model's outputs are not finite: its training diverged.")
        return np.array(regions)

    def detect(self, canvas: np.ndarray) -> np.ndarray:
        return detections(self.regions(canvas), self.design)
