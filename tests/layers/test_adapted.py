"""Ordinary layers on the tuned kernels, against the same layers on MindSpore's operators."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

from tests.reference import assert_close
from tests.support import needs_compiler
from thorflow.layers.adapted import Adapted
from thorflow.models.own.tuning import tune

pytestmark = [
    pytest.mark.usefixtures("mindspore_here"),
    pytest.mark.cpu_only,
    needs_compiler,
]
SHAPE = (4, 3, 10, 13)


class Mixed(nn.Cell):
    def __init__(self):
        super().__init__()
        self.narrow = nn.Conv2d(3, 5, 3)
        self.first = nn.Conv2d(5, 16, 5, has_bias=True)
        self.norm = nn.BatchNorm2d(16)
        self.twice = nn.Conv2d(16, 16, 3)
        self.strided = nn.Conv2d(16, 32, 3, 3, "pad", 1)
        self.gain = ms.Parameter(np.linspace(1, 2, 32, dtype=np.float32).reshape(32, 1, 1))
        self.point = nn.Conv2d(32, 16, 1, 2)
        self.mask = Tensor(np.linspace(1, 2, 384, dtype=np.float32).reshape(4, 16, 2, 3))
        self.masked = nn.Conv2d(16, 16, 1)
        self.borrowed = nn.Conv2d(16, 16, 1)
        self.lopsided = nn.Conv2d(16, 16, 3, 2)
        self.depthwise = nn.Conv2d(16, 16, 3, group=16)
        self.slow_norm = nn.BatchNorm2d(16, momentum=0.99)
        self.unused = nn.Conv2d(16, 16, 1)

    def construct(self, images):
        x = ops.relu(self.norm(self.first(self.narrow(images))))
        for_each_image = images.mean((1, 2, 3), keep_dims=True)
        x = x + self.twice(ops.tanh(self.twice(x))) * for_each_image
        x = self.masked(self.point(self.strided(x) * self.gain) * self.mask)
        x = self.borrowed(ops.conv2d(x, self.borrowed.weight))
        return self.slow_norm(self.depthwise(self.lopsided(x)))


def seeded():
    ms.set_seed(1)
    network = Mixed()
    network.init_parameters_data()
    return network.set_train()


def results_of(network):
    random = np.random.default_rng(0)
    images = Tensor(random.normal(1, 1, SHAPE).astype(np.float32))
    direction = Tensor(random.standard_normal((4, 16, 1, 2), np.float32))

    def loss(images):
        return (network(images) * direction).sum()

    weights = network.trainable_params()
    value, gradients = ms.jit(ms.value_and_grad(loss, None, weights))(images)
    results = {f"d {w.name}": g for w, g in zip(weights, gradients, strict=True)}
    results |= {parameter.name: parameter for parameter in network.get_parameters()}
    return {name: each.asnumpy() for name, each in {"loss": value, **results}.items()}


def test_names_gradients_and_statistics_stay_and_only_safe_tensors_are_packed():
    tune(network := seeded(), seeded(), [SHAPE], bfloat16=False)
    packed = {
        name: (cell.packed_input, cell.packed_output)
        for name, cell in network.name_cells().items()
        if isinstance(cell, Adapted)
    }
    assert packed == {
        "first": (False, True),
        "norm": (True, True),
        "twice": (True, True),
        "strided": (True, False),
        "point": (False, False),
        "masked": (False, False),
        "borrowed": (False, False),
        "unused": (False, False),
    }
    tuned, standard = results_of(network), results_of(seeded())
    assert list(tuned) == list(standard)
    del standard["d first.bias"]  # Batch norm cancels it, so it is only rounding.
    for name, expected in standard.items():
        if expected.any():
            assert_close(tuned[name], expected, 2e-3)
        else:
            assert not tuned[name].any()
