import math

import numpy as np
import pytest
from mindspore import Tensor

from thorflow.layers.standard import Layers, Norm
from thorflow.models.family import build_network
from thorflow.models.onnx.builder import INPUT, onnx_file
from thorflow.models.onnx.graphs import onnx_graph
from thorflow.models.onnx.session import onnx_session
from thorflow.recipes.load import load_settings
from thorflow.records.model import ModelSpec
from thorflow.settings import Augmentation, Preprocessing
from thorflow.workloads.classification.networks import training_network

pytestmark = pytest.mark.usefixtures("mindspore_here")


def test_the_network_starts_as_published():
    network, _ = training_network(load_settings("imagenet-thor"), 1000)
    weights = {parameter.name: parameter.asnumpy() for parameter in network.get_parameters()}
    for name, fan_out in (
        ("conv1", 64 * 49),
        ("layer3.0.conv3", 1024),
        ("layer4.1.conv2", 512 * 9),
    ):
        assert weights[f"{name}.weight"].std() == pytest.approx(math.sqrt(2 / fan_out), rel=0.03)
    assert not weights["layer2.1.bn3.weight"].any() and weights["layer2.1.bn2.weight"].all()
    assert weights["fc.weight"].shape == (1001, 2048) and "fc.bias" not in weights
    assert {c.epsilon for _, c in network.cells_and_names() if isinstance(c, Norm)} == {1e-4}


@pytest.mark.parametrize("recipe", ["imagenet-thor", "imagenet-thor-8", "imagenet-thor-256"])
def test_the_variants_have_its_network_and_augmentation(recipe):
    settings = load_settings(recipe)
    assert settings.model == load_settings("imagenet-thor").model
    assert settings.data.augmentation == Augmentation(random_resized_crop=True, flip=True)


def test_onnx_has_its_epsilon_and_no_bias():
    changes = {"model.name": "resnet20", "model.batch_norm_epsilon": 0.1}
    model = load_settings("imagenet-thor", changes).model
    network = build_network(model, 3, Layers()).set_train(False)
    network.initialize(seed=0, kaiming=True)
    images = np.random.default_rng(0).standard_normal((2, 8, 8, 3), np.float32)
    weights = {parameter.name: parameter.asnumpy() for parameter in network.get_parameters()}
    stored = ModelSpec(model=model, classes=tuple("abc"), preprocessing=Preprocessing())
    graph = onnx_file(onnx_graph(stored.with_weights("", ""), weights, (8, 8)), weights, {})
    (logits,) = onnx_session(graph, 1).run(None, {INPUT: images.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(logits, network(Tensor(images)).asnumpy(), rtol=1e-3, atol=1e-4)
