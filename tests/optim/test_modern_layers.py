"""THOR on what MobileNet, ConvNeXt and ViT are made of, against finite differences in NumPy."""

import numpy as np
import pytest
from mindspore import Parameter, Tensor, nn, ops

from tests import reference
from tests.networks import weights_of
from thorflow.optim.thor import Thor
from thorflow.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("mindspore_here")

BATCH, WIDTH, TOKENS = 3, 4, 9
RATE, DAMPING = 0.5, 0.03


class Modern(nn.Cell):
    def __init__(self):
        super().__init__()
        self.depthwise = nn.Conv2d(WIDTH, WIDTH, 3, group=WIDTH)
        self.grouped = nn.Conv2d(WIDTH, WIDTH, 1, group=2)
        self.position = Parameter(np.zeros((1, TOKENS, WIDTH), np.float32))
        self.norm = nn.LayerNorm((WIDTH,), epsilon=1e-5)
        self.query = nn.Dense(WIDTH, WIDTH, has_bias=False)
        self.key = nn.Dense(WIDTH, WIDTH, has_bias=False)
        self.key.weight = self.query.weight
        self.folded = nn.Dense(WIDTH, WIDTH, has_bias=False)
        self.twice = nn.Dense(WIDTH, WIDTH, has_bias=False)
        self.bypassed = nn.Dense(WIDTH, WIDTH, has_bias=False)
        self.unused = nn.Conv2d(WIDTH, WIDTH, 1)
        self.spare = Parameter(np.zeros((2, 2), np.float32))

    def construct(self, x):
        x = self.grouped(self.depthwise(x)).reshape(BATCH, WIDTH, TOKENS).transpose(0, 2, 1)
        x = self.norm(x + self.position)
        x = ops.bmm(ops.softmax(ops.bmm(self.query(x), self.key(x * x).transpose(0, 2, 1))), x)
        x = self.folded(x.reshape(-1, WIDTH)).reshape(BATCH, TOKENS, WIDTH).mean(1)
        # nn.MultiheadAttention uses the weight of its out_proj like this.
        return ops.matmul(self.twice(ops.tanh(self.twice(x))), self.bypassed.weight.T)


def forward(w, images, targets, nudges):
    """The loss, and the input vectors of each call, whose output gets the nudge of its name."""
    inputs = {}

    def layer(call, x, y):
        inputs[call] = x
        return y + nudges.setdefault(call, np.zeros_like(y))

    def dense(name, x, number=0):
        return layer((name, number), x, x @ w[name].T)

    def convolution(name, x, groups):
        size = w[name].shape[-1]
        patches = reference.patches(x, (size, size), (1, 1), [(size // 2, size // 2)] * 2)
        patches = patches.reshape(BATCH, TOKENS, groups, -1)
        filters = w[name].reshape(groups, WIDTH // groups, -1)
        y = np.einsum("btgi,goi->btgo", patches, filters).reshape(BATCH, TOKENS, WIDTH)
        return layer((name, 0), patches, y)

    x = convolution("depthwise.weight", images, WIDTH)
    x = convolution("grouped.weight", x.transpose(0, 2, 1).reshape(images.shape), 2) + w["position"]
    x = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    x = x * w["norm.gamma"] + w["norm.beta"]
    scores = np.exp(dense("query.weight", x) @ dense("query.weight", x * x, 1).transpose(0, 2, 1))
    x = dense("folded.weight", scores / scores.sum(2, keepdims=True) @ x).mean(1)
    x = dense("twice.weight", np.tanh(dense("twice.weight", x)), 1)
    return np.mean((x @ w["bypassed.weight"].T - targets) ** 2), inputs


def slopes(loss, array):
    result = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        array[index] += 1e-6
        above = loss()
        array[index] -= 2e-6
        result[index] = (above - loss()) / 2e-6
        array[index] += 1e-6
    return result


def expected_directions(weights, images, targets):
    nudges = {}
    inputs = forward(weights, images, targets, nudges)[1]

    def loss():
        return forward(weights, images, targets, nudges)[0]

    directions = {name: slopes(loss, weight) for name, weight in weights.items()}
    for name in {name for name, _ in inputs}:
        calls = [call for call in inputs if call[0] == name]
        x = np.stack([inputs[call] for call in calls])
        dy = np.stack([slopes(loss, nudges[call]) * BATCH for call in calls])
        a, g = reference.block_moments(x, 128), reference.block_moments(dy, 128)
        positions = dy.size / WIDTH / BATCH
        directions[name] = reference.preconditioned(directions[name], a, g, positions, DAMPING)
    return directions


def test_a_step_equals_numpy_and_names_what_it_leaves_to_momentum(caplog):
    network, random = Modern(), np.random.default_rng(0)
    network.query.weight.name = "query.weight"
    for weight in network.trainable_params():
        weight.set_data(Tensor(random.normal(0, 0.7, weight.shape).astype(np.float32)))
    images = random.standard_normal((BATCH, WIDTH, 3, 3), np.float32)
    targets = random.standard_normal((BATCH, WIDTH), np.float32)
    before = weights_of(network)
    optimizer = Thor(network, RATE, DAMPING)
    TrainStep(network, nn.MSELoss(), optimizer)(Tensor(images), Tensor(targets))

    after = weights_of(network)
    for name in ("unused.weight", "spare"):
        np.testing.assert_array_equal(after.pop(name), before[name])
    directions = expected_directions(before, images, targets)
    for name in after:
        reference.assert_close(before[name] - after[name], RATE * directions[name], 2e-3)
    assert optimizer.left_to_momentum == [
        "position", "spare", "norm.gamma", "norm.beta", "bypassed.weight", "unused.weight",
    ]  # fmt: skip
    assert "dense layer it knows: position, spare" in caplog.text
    assert "were not called: bypassed.weight, unused.weight" in caplog.text
