"""Parameters routed to their own optimizers, against NumPy."""

import numpy as np
import pytest
from mindspore import Tensor

from tests import reference
from tests.networks import batch, plain_network, plain_reference, weights_of
from tests.reference import assert_close
from tests.strategies import Adam, Ftrl
from thorflow.errors import InputError
from thorflow.optim.groups import route
from thorflow.optim.schedules import RunLength
from thorflow.recipes.load import load_settings
from thorflow.settings import OptimizerSettings
from thorflow.training.assemble import assemble_step
from thorflow.training.loss import SmoothedCrossEntropy

pytestmark = pytest.mark.usefixtures("mindspore_here")


@pytest.mark.parametrize("mode", ["graph", "pynative"])
def test_four_optimizers_under_one_loss_scale(mode):
    chosen = {
        "name": "sgd",
        "routes": {"first.weight": "thor", "first.*": "adam", "last.*": "ftrl"},
        "rate": {"peak": 0.02, "power": 0},
        "peaks": {"adam": 0.001, "ftrl": 0.3},
        "ftrl": {"l1": 0.05, "l2": 0.1, "initial_accumulator": 0.5},
        "thor": {"interval": 1, "invert_above": 0},
        "dampening": 0.3,
        "weight_decay": 0.01,
    }
    others = {"train.loss_scale.initial": 64, "cluster.mode": mode}
    settings, network = load_settings(None, {"optimizer": chosen}, others), plain_network()
    weights = weights_of(network)
    step = assemble_step(settings, network, SmoothedCrossEntropy(), RunLength(9, 9), tuned=False)
    own = {"first.bias": Adam(0.001)} | {
        f"last.{n}": Ftrl(0.3, 0.05, 0.1, 0.5) for n in ("weight", "bias")
    }
    velocities, first = dict.fromkeys(weights, 0), dict(weights)
    for index in range(4):
        images, labels = batch(index)
        if index == 1:  # It must leave no trace in any of them.
            step(Tensor(images * np.nan), Tensor(labels))
            continue
        step(Tensor(images), Tensor(labels))
        _, gradients, factors = plain_reference(weights, images, labels)
        name = "first.weight"
        gradients[name] = reference.preconditioned(gradients[name], *factors[name], 0.03)
        for name, gradient in gradients.items():
            push = gradient + 0.01 * weights[name]
            velocities[name] = 0.9 * velocities[name] + 0.7 * push
            by_momentum = weights[name] - 0.02 * velocities[name]
            weights[name] = own[name].step(weights[name], push) if name in own else by_momentum
    assert 0 < (weights["last.weight"] == 0).mean() < 1
    for name, actual in weights_of(network).items():
        assert_close(actual - first[name], weights[name] - first[name], 2e-3)


def test_a_route_that_matches_nothing_is_a_mistake():
    with pytest.raises(InputError, match=r"routes pattern 'wide\.\*' matches no"):
        route(plain_network(), OptimizerSettings(routes={"wide.*": "ftrl"}))
