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


class Tokens(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embed = nn.Dense(130, 32, has_bias=False, activation="tanh")
        self.norm = nn.LayerNorm((32,))
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.across_images = nn.MultiheadAttention(32, 1)
        self.mask = Tensor(np.eye(3, dtype=bool))
        self.mlp = nn.SequentialCell(nn.Dense(32, 144), nn.GELU(), nn.Dense(144, 32))
        self.exact = nn.GELU(approximate=False)
        self.relu = nn.ReLU()
        self.small = nn.Dense(32, 32)

    def construct(self, images):
        x = self.norm(self.embed(images.reshape(4, 3, 130)))
        attended, weights = self.attention(x, x * 2, x)
        x = x + attended * weights[:, :, :1] + self.attention(x, x, x, attn_mask=self.mask)[0]
        x = self.exact(self.mlp(x + self.across_images(x, x, x, need_weights=False)[0]))
        return self.small(self.relu(x).mean(1)).reshape(4, 16, 1, 2)


def seeded(kind=Mixed):
    ms.set_seed(1)
    network = kind()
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
        "depthwise": (False, False),
        "unused": (False, False),
    }
    # Batch norm cancels these, so they are only rounding.
    assert_same(network, seeded(), but=["d first.bias"])


def test_dense_layers_norms_activations_and_attention_give_the_same():
    tune(network := seeded(Tokens), seeded(Tokens), [SHAPE], bfloat16=False)
    adapted = {name for name, cell in network.cells_and_names() if hasattr(cell, "tuned")}
    assert adapted == {
        "embed", "norm", "attention", "across_images", "mlp.0", "mlp.1", "mlp.2", "exact", "relu",
    }  # fmt: skip
    assert_same(network, seeded(Tokens))


def assert_same(network, twin, but=()):
    tuned, standard = results_of(network), results_of(twin)
    assert list(tuned) == list(standard)
    for name in standard.keys() - but:
        if standard[name].any():
            assert_close(tuned[name], standard[name], 2e-3)
        else:
            assert not tuned[name].any()
