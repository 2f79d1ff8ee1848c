"""Inversion by matrix products, on the factors of a real network and real images."""

import numpy as np
import pytest
from mindspore import Tensor, nn, ops
from sklearn.datasets import load_digits

from thorflow.optim.inversion import Factor, invert
from thorflow.optim.places import Device, Host
from thorflow.optim.thor import Thor
from thorflow.settings import ThorOptions
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.step import TrainStep


class Digits(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 32, 5), nn.Conv2d(32, 128, 3, 2)
        self.last = nn.Dense(128, 10)

    def construct(self, x):
        return self.last(ops.relu(self.second(ops.relu(self.first(x)))).mean((2, 3)))


@pytest.fixture(scope="module")
def blocks(mindspore_here):
    network, digits, random = Digits(), load_digits(), np.random.default_rng(0)
    for weight in network.trainable_params():
        spread = np.prod(weight.shape[1:]) ** -0.5
        weight.set_data(Tensor(random.normal(0, spread, weight.shape).astype(np.float32)))
    thor = Thor(
        network, 0.01, 0.03, ThorOptions(running_average=0.5, inversion="cholesky"), tuned=False
    )
    images, labels = digits.images[:32, None].astype(np.float32), digits.target[:32]
    TrainStep(network, SmoothedCrossEntropy(), thor)(Tensor(images), Tensor(np.int32(labels)))
    sides = thor.observer.curvature.a, thor.observer.curvature.g
    return [block for side in sides for factor in side.averages for block in factor]


@pytest.mark.parametrize("share", [1e-2, 1e-4, 1e-6])
def test_it_is_as_accurate_as_cholesky(blocks, share):
    dampings = [share * np.linalg.norm(block, 2) for block in blocks]
    damped = [np.float64(b) + d * np.eye(len(b)) for b, d in zip(blocks, dampings, strict=True)]
    assert max(map(np.linalg.cond, damped)) > 0.9 / share

    def errors(place):
        factors = [
            Factor(place.take(Tensor(b[None])), len(b), d, "")
            for b, d in zip(blocks, dampings, strict=True)
        ]
        inverses = [Tensor(each).asnumpy()[0] for each in invert(factors, place)]
        pairs = zip(inverses, map(np.linalg.inv, damped), strict=True)
        return np.array(
            [np.linalg.norm(ours - true) / np.linalg.norm(true) for ours, true in pairs]
        )

    products, cholesky = errors(Device()), errors(Host())
    assert products.max() <= 1.5 * cholesky.max()
    assert (products <= 3 * cholesky + 1e-6).all()
