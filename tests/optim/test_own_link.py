"""A link that Thorflow does not know, added by this file alone."""

import numpy as np
import pytest
from mindspore import ParameterTuple, Tensor, nn, ops

from thorflow.errors import InputError
from thorflow.optim.chain import Chain, Link
from thorflow.optim.descent import Descent
from thorflow.optim.rules import Momentum
from thorflow.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("mindspore_here")


class MeanOfTwo(Link):
    """The mean of each gradient and the one before it."""

    def init(self, group):
        self.before = ParameterTuple(group.weights).clone("before", "zeros")
        return group

    def construct(self, directions, scale, rate, finite):
        means = ()
        for index in range(len(directions)):
            now = directions[index] * scale
            means += ((now + self.before[index]) / 2,)
            self.before[index].copy_(ops.select(finite, now, self.before[index]))
        return means, ops.ones_like(scale), finite

    def momenta(self):
        return list(self.before)


def make_step(links):
    network = nn.Dense(3, 1, weight_init="ones", has_bias=False)
    return TrainStep(network, nn.MSELoss(), Chain(network, 0.1, links))


def test_it_composes_with_momentum_and_its_state_resumes():
    random = np.random.default_rng(0)
    step = make_step([MeanOfTwo(), Descent(Momentum(0.5))])
    weight, before, velocity = np.ones((1, 3)), 0, 0
    for index in range(4):
        if index == 2:
            state, step = step.state(), make_step([MeanOfTwo(), Descent(Momentum(0.5))])
            step.restore(state)
        x, y = random.standard_normal((8, 3), np.float32), random.random((8, 1), np.float32)
        step(Tensor(x), Tensor(y))
        gradient = 2 * (x @ weight.T - y).T @ x / 8
        velocity = 0.5 * velocity + (gradient + before) / 2
        weight, before = weight - 0.1 * velocity, gradient
    np.testing.assert_allclose(step.weights()["weight"], weight, rtol=1e-4)


def test_a_chain_that_steps_nothing_is_refused():
    with pytest.raises(InputError, match="No link of the optimizer steps weight"):
        make_step([MeanOfTwo()])
