import numpy as np
import pytest
from mindspore import Tensor

from tests.networks import batch, plain_network, plain_reference, weights_of
from tests.reference import assert_close, preconditioned
from thorflow.optim.muon import Muon, ThorMuon
from thorflow.settings import MuonSettings
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("mindspore_here")

RATE, ROWS, BLOCK = 0.2, 100, 100  # `hidden` has a slab of 100 rows and one of 50
OPTIONS = MuonSettings(trust_ratio=0.25, damping=0.6, rows=ROWS, block_size=BLOCK)
HIDDEN = "first.weight", "second.weight", "hidden.weight"


def orthogonal(matrix):
    """What five of Jordan's steps make of each singular value."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def muon_step(weight, pushed, whitening, length):
    slabs = []
    for first in range(0, len(weight), ROWS):
        slab = weight[first : first + ROWS].reshape(-1, weight[0].size)
        direction = orthogonal(pushed[first : first + ROWS].reshape(slab.shape) @ whitening)
        direction = direction @ whitening.T
        before = np.linalg.norm(slab)
        moved = slab - length * before * direction / np.linalg.norm(direction)
        slabs.append(moved * before / np.linalg.norm(moved))
    return np.concatenate(slabs).reshape(weight.shape)


def whitening_of(a):
    return np.linalg.cholesky(np.linalg.inv(a + 0.6 * np.trace(a) / len(a) * np.eye(len(a))))


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("kind", [Muon, ThorMuon])
def test_steps_equal_numpy_and_a_step_that_is_not_finite_changes_nothing(kind, tuned):
    network = plain_network(tuned=tuned)
    factors_of_rate = {"second.*": 0.5}
    optimizer = kind(network, RATE, OPTIONS, momentum=0, tuned=tuned, rate_factors=factors_of_rate)
    step = TrainStep(network, SmoothedCrossEntropy(), optimizer)
    weights = weights_of(network)
    velocities = dict.fromkeys(HIDDEN, 0)
    factors = None
    for index in range(4):
        images, labels = batch(index)
        step(Tensor(images * np.nan if index == 2 else images), Tensor(labels))
        if index == 2:
            continue
        _, gradients, found = plain_reference(weights, images, labels, block=BLOCK)
        factors = factors or found
        for name, gradient in gradients.items():
            if name in HIDDEN:
                velocities[name] = 0.7 * velocities[name] + gradient
                a = factors[name][0]
                whitening = whitening_of(a) if kind is ThorMuon else np.eye(len(a))
                length = RATE * 0.25 * (0.5 if name == "second.weight" else 1)
                pushed = gradient + 0.7 * velocities[name]
                weights[name] = muon_step(weights[name], pushed, whitening, length)
            elif name == "last.weight" and kind is ThorMuon:
                weights[name] -= RATE * preconditioned(gradient, *factors[name], 0.3)
            else:
                weights[name] -= RATE * gradient
    for name, actual in weights_of(network).items():
        assert_close(actual, weights[name], 2e-3)


@pytest.mark.parametrize("tuned", [True, False])
def test_weights_that_start_at_zero_grow_and_those_without_a_gradient_stay(tuned):
    network = plain_network(tuned=tuned)
    network.second.weight.set_data(Tensor(np.zeros((32, 16, 3, 3), np.float32)))
    step = TrainStep(network, SmoothedCrossEntropy(), Muon(network, RATE, tuned=tuned))
    before = weights_of(network)
    step(*map(Tensor, batch(0)))
    after = weights_of(network)
    assert np.linalg.norm(after["second.weight"]) == pytest.approx(RATE * 0.19 * 0.05 * 32**0.5)
    assert_close(after["first.weight"], before["first.weight"], 1e-6)
