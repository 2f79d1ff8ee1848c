"""The exporter against MindSpore itself, on a network with every kind of layer that it knows."""

import numpy as np
import pytest
from mindspore import Tensor, mint, nn, ops

from thorflow.models.mindir import inference_graph
from thorflow.models.onnx.builder import INPUT, onnx_file
from thorflow.models.onnx.conversion import convert
from thorflow.models.onnx.graphs import NotExportable
from thorflow.models.onnx.session import onnx_session
from thorflow.tensors.parameters import overwrite

pytestmark = pytest.mark.usefixtures("mindspore_here")


class Everything(nn.Cell):
    def __init__(self):
        super().__init__()
        self.features = nn.SequentialCell(
            nn.Conv2d(3, 8, 3, 2, has_bias=True),
            nn.BatchNorm2d(8),
            nn.ReLU6(),
            nn.Conv2d(8, 8, 3, group=8, pad_mode="valid", dilation=2),
            *(nn.GELU(), nn.GELU(False), nn.SiLU(), nn.HSwish(), nn.LeakyReLU()),
            nn.MaxPool2d(2, 2),
            nn.MaxPool2d(3, 1, "pad", 1),
            nn.AvgPool2d(2, 1),
            nn.GroupNorm(2, 8),
            nn.Dropout(p=0.1),
        )
        self.gate = nn.SequentialCell(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.HSigmoid(), nn.Tanh()
        )
        self.tokens = nn.SequentialCell(nn.LayerNorm((8,)), nn.Dense(8, 8))
        self.top = nn.SequentialCell(nn.BatchNorm1d(16), mint.nn.Linear(16, 3))

    def construct(self, x):
        x = self.features(x)
        x += ops.relu(x)
        images, channels, height, width = x.shape
        tokens = self.tokens(x.reshape(images, channels, height * width).transpose(0, 2, 1))
        tokens = ops.matmul(ops.softmax(tokens @ tokens.swapaxes(1, 2) * 0.5, -1), tokens)
        joined = ops.cat([self.gate(x) + 1, tokens.mean(1) - tokens[:, 0] / 2], 1)
        return self.top(joined.view(images, -1))


class Sorting(nn.Cell):
    def construct(self, x):
        return ops.sort(x.mean((2, 3)))[0]


def test_onnx_runtime_agrees_for_any_number_of_images():
    network, random = Everything().set_train(False), np.random.default_rng(0)
    weights = {}
    for parameter in network.get_parameters():
        low = 0.5 if parameter.name.endswith("variance") else -1
        weights[parameter.name] = random.uniform(low, 1, parameter.shape).astype(np.float32)
        overwrite(parameter.init_data(), weights[parameter.name])
    session = onnx_session(onnx_file(convert(inference_graph(network, 32)), weights, {}), 1)
    for count in (1, 5):
        images = 3 * random.standard_normal((count, 3, 32, 32), np.float32)
        expected = network(Tensor(images)).asnumpy()
        np.testing.assert_allclose(session.run(None, {INPUT: images})[0], expected, atol=1e-4)
    assert np.ptp(expected, axis=0).min() > 0.01


def test_an_operator_without_a_rule_is_named():
    with pytest.raises(NotExportable, match=r"uses Sort.* Export it as \.mindir"):
        convert(inference_graph(Sorting(), 8))
