"""A small network without batch norm, and its gradients and factors worked out in NumPy."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from tests import reference
from thorflow.layers.tuned import TunedLayers

CLASSES = 5


class Plain(nn.Cell):
    """Strides, padding, biases, a built-in activation, and factors 27, 144, 288 and 150 wide."""

    def __init__(self, tuned=False):
        super().__init__()
        self.tuned = tuned
        if tuned:
            self.first = TunedLayers().conv(3, 16, 3, 2)
            self.second = TunedLayers().conv(16, 32, 3, 2)
        else:
            self.first = nn.Conv2d(3, 16, 3, 2, "pad", 1, has_bias=True)
            self.second = nn.Conv2d(16, 32, 3, 2, "pad", 1)
        self.hidden = nn.Dense(288, 150, activation="relu")
        self.last = nn.Dense(150, CLASSES)

    def construct(self, x):
        if self.tuned:
            x = x.transpose(0, 2, 3, 1)
        x = self.second(ops.relu(self.first(x)))
        if self.tuned:
            x = x.transpose(0, 3, 1, 2)
        return self.last(self.hidden(x.reshape(x.shape[0], -1)))


def plain_network(seed=0, tuned=False):
    network, random = Plain(tuned), np.random.default_rng(seed)
    for weight in network.trainable_params():
        values = random.normal(size=weight.shape) / np.sqrt(np.prod(weight.shape[1:]))
        weight.set_data(Tensor(values * (0.1 if weight.ndim == 1 else 1), ms.float32))
    return network


def batch(seed, size=8):
    random = np.random.default_rng([seed, 99])
    images = random.normal(size=(size, 3, 11, 11)).astype(np.float32)
    return images, random.integers(0, CLASSES, size).astype(np.int32)


def weights_of(network):
    return {p.name: p.asnumpy().astype(np.float64) for p in network.get_parameters()}


def plain_reference(w, images, labels, smoothing=0.0, block=128):
    """The loss, every gradient, and (A, G, T) for every layer's weight."""
    count = len(images)
    z1, back1 = reference.convolution(images, w["first.weight"], 2, 1)
    if "first.bias" in w:
        z1 = z1 + w["first.bias"][:, None, None]
    a1 = np.maximum(z1, 0)
    z2, back2 = reference.convolution(a1, w["second.weight"], 2, 1)
    flat = z2.reshape(count, -1)
    z3 = flat @ w["hidden.weight"].T + w["hidden.bias"]
    a3 = np.maximum(z3, 0)
    logits = a3 @ w["last.weight"].T + w["last.bias"]
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    targets = np.full_like(logits, smoothing / (CLASSES - 1))
    targets[np.arange(count), labels] = 1 - smoothing

    d4 = chances - targets  # of each sample's own loss
    d3 = d4 @ w["last.weight"] * (z3 > 0)
    d2 = (d3 @ w["hidden.weight"]).reshape(z2.shape)
    da1, dw2 = back2(d2)
    d1 = da1 * (z1 > 0)
    sums = {
        "first.weight": back1(d1)[1],
        "first.bias": d1.sum((0, 2, 3)),
        "second.weight": dw2,
        "hidden.weight": d3.T @ flat,
        "hidden.bias": d3.sum(0),
        "last.weight": d4.T @ a3,
        "last.bias": d4.sum(0),
    }

    def unfolded(x):
        return reference.patches(x, (3, 3), (2, 2), [(1, 1), (1, 1)])

    sources = {
        "first.weight": (unfolded(images), np.moveaxis(d1, 1, -1), 36),
        "second.weight": (unfolded(a1), np.moveaxis(d2, 1, -1), 9),
        "hidden.weight": (flat, d3, 1),
        "last.weight": (a3, d4, 1),
    }
    factors = {
        name: (reference.block_moments(x, block), reference.block_moments(dy, block), positions)
        for name, (x, dy, positions) in sources.items()
    }
    loss = -(targets * np.log(chances)).sum() / count
    return loss, {name: sums[name] / count for name in w}, factors
