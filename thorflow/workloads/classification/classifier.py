"""A stored model, ready to classify."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from mindspore import Tensor

from thorflow.layers.choice import choose_layers
from thorflow.models.family import build_network
from thorflow.models.mindir import load_graph, with_weights
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_graph
from thorflow.settings import Execution
from thorflow.settings.code import names_function
from thorflow.workloads.inference import Inference
from thorflow.workloads.predictions import check_finite

BATCH_PIXELS = 2**18
BATCH_LOGITS = 2**22
_LEAST_BATCH = 32


class _Graph:
    """A network of the user's. Its name came from a store, so it is never imported."""

    def __init__(self, graph: bytes) -> None:
        self._graph = graph

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        self._cell = load_graph(with_weights(self._graph, weights))

    def outputs(self, images: np.ndarray) -> np.ndarray:
        return self._cell(Tensor(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))).asnumpy()


class Classifier:
    """Always float32, so that a score does not depend on the processor's half precision."""

    def __init__(
        self,
        model: ModelRef,
        images: int,
        kernels: str = "auto",
        execution: Execution = Execution(),
    ) -> None:
        self._network: Inference | _Graph
        if not names_function(model.model.name):
            layers = choose_layers(kernels, "float32")
            network = build_network(model.model, len(model.classes), layers)
            network.fuse(layers)
            self._network = Inference(network, execution)
        else:
            self._network = _Graph(stored_graph(model))
        self._classes = len(model.classes)
        by_pixels = BATCH_PIXELS // model.image_input.size**2
        by_logits = BATCH_LOGITS // (model.model.outputs or self._classes)
        largest = max(_LEAST_BATCH, min(by_pixels, by_logits))
        self.batch_size = max(1, min(images, largest))

    def load(self, weights: Mapping[str, np.ndarray]) -> Self:
        self._network.load(weights)
        return self

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Raw ones, for up to `batch_size` images. Outputs past the last class are left out."""
        padded = np.zeros((self.batch_size, *inputs.shape[1:]), np.float32)  # one shape, one graph
        padded[: len(inputs)] = inputs
        logits = self._network.outputs(padded)[: len(inputs), : self._classes]
        check_finite(logits)
        return np.asarray(logits)
