import json
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor

from tests.models.oracle.inputs import CLASSES, NETWORKS, images, weight
from thorflow.layers.choice import choose_layers
from thorflow.models.family import build_network
from thorflow.settings import ModelSettings
from thorflow.tensors.parameters import overwrite

EXPECTED = json.loads(Path(__file__).with_name("logits.json").read_text())


@pytest.mark.usefixtures("mindspore_here")
@pytest.mark.parametrize("kernels", ["standard", "auto"])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_logits_are_torchvision_s(name, kernels):
    network = build_network(ModelSettings(name=name), CLASSES, choose_layers(kernels, "float32"))
    for parameter in network.get_parameters():
        overwrite(parameter, weight(parameter.name, parameter.shape))
    inputs = Tensor(images().transpose(0, 2, 3, 1).copy())
    for mode in ("inference", "training"):
        logits = network.set_train(mode == "training")(inputs).asnumpy()
        expected = np.array(EXPECTED[name][mode])
        np.testing.assert_allclose(logits, expected, rtol=0, atol=3e-4 * np.abs(expected).max())
