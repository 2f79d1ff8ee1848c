"""A network's forward pass, compiled once for all the weights that it is given."""

from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, nn

from thorflow.settings import Execution
from thorflow.tensors.parameters import load_weights
from thorflow.training.runtime import compiled


class Inference:
    def __init__(self, network: nn.Cell, execution: Execution) -> None:
        self._network = network.set_train(False)

        def forward(inputs: Tensor) -> Tensor:
            return network(inputs)

        self._forward = compiled(forward, execution)

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        load_weights(self._network.get_parameters(), weights)

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        return self._forward(Tensor(inputs)).asnumpy()
