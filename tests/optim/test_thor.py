"""Whole steps of THOR and SGD against NumPy."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn

from tests import reference
from tests.networks import batch, plain_network, plain_reference, weights_of
from tests.reference import assert_close, from_blocks
from thorflow.errors import InputError
from thorflow.layers.kernels import build
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.settings import LossScaleSettings, ThorOptions
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.step import TrainStep, read

pytestmark = pytest.mark.usefixtures("mindspore_here")

both_paths = pytest.mark.parametrize(
    "tuned", [False, pytest.param(True, marks=pytest.mark.cpu_only)] if build.library() else [False]
)


def step_of(network, optimizer):
    scale = LossScaleSettings(initial=128)
    return TrainStep(network, SmoothedCrossEntropy(0.1), optimizer, loss_scale=scale)


def take(step, seed):
    """The loss, and how much each parameter fell."""
    before = weights_of(step.network)
    loss = read(step(*map(Tensor, batch(seed))))
    return loss, {name: before[name] - after for name, after in weights_of(step.network).items()}


def directions_of(gradients, factors, damping):
    return gradients | {
        name: reference.preconditioned(gradients[name], *factors[name], damping) for name in factors
    }


@both_paths
def test_factors_and_steps_equal_numpy(tuned):
    """Refreshes at steps 0 and 2, with schedules, a running average, momentum and a filter."""
    network = plain_network(tuned=tuned)
    rates, dampings = [0.02, 0.01, 0.015, 0.005], [0.03, None, 0.1, None]
    optimizer = Thor(
        network,
        rates.__getitem__,
        dampings.__getitem__,
        ThorOptions(interval=2, invert_above=0, running_average=0.6),
        momentum=0.8,
        weight_decay=0.05,
        no_decay=["*.bias"],
        tuned=tuned,
    )
    step, velocity, factors = step_of(network, optimizer), {}, {}
    for index, rate in enumerate(rates):
        weights = weights_of(network)
        expected_loss, gradients, fresh = plain_reference(weights, *batch(index), smoothing=0.1)
        if index % 2 == 0:
            damping = dampings[index]
            for name, new in fresh.items():
                pairs = zip(factors.get(name, new), new, strict=True)
                factors[name] = [0.6 * old + 0.4 * now for old, now in pairs]
        loss, falls = take(step, index)
        assert loss == pytest.approx(expected_loss, rel=1e-5)
        state = step.state()
        for name, (a, g, _) in factors.items():
            assert_close(from_blocks(state[f"thor.{name}.a"], len(a)), a)
            assert_close(from_blocks(state[f"thor.{name}.g"], len(g)), g)
        for name, direction in directions_of(gradients, factors, damping).items():
            decay = 0 if name.endswith(".bias") else 0.05 * weights[name]
            velocity[name] = 0.8 * velocity.get(name, 0) + direction + decay
            assert_close(falls[name], rate * velocity[name], 1e-3)
    assert optimizer.refreshes == 2


@both_paths
def test_sgd_with_nesterov_equals_numpy(tuned):
    network = plain_network(tuned=tuned)
    step = step_of(network, Sgd(network, 0.05, nesterov=True, weight_decay=0.01, tuned=tuned))
    velocity = {}
    for index in range(3):
        weights = weights_of(network)
        gradients = plain_reference(weights, *batch(index), smoothing=0.1)[1]
        for name, fall in take(step, index)[1].items():
            push = gradients[name] + 0.01 * weights[name]
            velocity[name] = 0.9 * velocity.get(name, 0) + push
            assert_close(fall, 0.05 * (push + 0.9 * velocity[name]), 1e-3)


def test_half_precision_inverses_and_the_kl_clip():
    network = plain_network()
    _, gradients, factors = plain_reference(weights_of(network), *batch(0), smoothing=0.1)
    options = ThorOptions(kl_clip=0.01)
    thor = Thor(network, 0.5, 0.03, options, dtype=ms.float16, rate_factors={"hidden.*": 3})
    step = step_of(network, thor)
    directions = directions_of(gradients, factors, 0.03)
    rates = {name: 1.5 if name.startswith("hidden.") else 0.5 for name in gradients}
    divergence = sum(rates[n] ** 2 * (directions[n] * gradients[n]).sum() for n in gradients)
    assert divergence > 0.1
    for name, fall in take(step, 0)[1].items():
        assert_close(fall, rates[name] * np.sqrt(0.01 / divergence) * directions[name], 0.02)
    state = step.state()
    inverse = state["thor.hidden.weight.a_inverse"]
    assert inverse.dtype == np.float16 and np.abs(inverse).max() == 1
    expected = reference.damped_inverse(factors["hidden.weight"][0], 0.03, 1)
    assert_close(from_blocks(inverse, 288) * state["thor.a_maxima"][2], expected, 1e-3)


@both_paths
def test_relative_damping_and_the_trust_ratio_touch_only_convolutions(tuned):
    network = plain_network(tuned=tuned)
    weights = weights_of(network)
    _, gradients, factors = plain_reference(weights, *batch(0), smoothing=0.1)
    expected = directions_of(gradients, factors, 0.03)
    for name in ("first.weight", "second.weight"):
        a, g = (
            np.linalg.inv(factor + share * np.linalg.eigvalsh(factor).mean() * np.eye(len(factor)))
            for factor, share in zip(factors[name][:2], (0.1, 0.3), strict=True)
        )
        direction = (g @ gradients[name].reshape(len(g), -1) @ a).reshape(weights[name].shape)
        expected[name] = direction * 0.2 * np.linalg.norm(weights[name]) / np.linalg.norm(direction)
    options = ThorOptions(relative_damping=(0.1, 0.3), trust_ratio=0.2)
    step = step_of(network, Thor(network, 0.5, 0.03, options, tuned=tuned))
    for name, fall in take(step, 0)[1].items():
        assert_close(fall, 0.5 * expected[name], 1e-3)


@both_paths
def test_the_trust_ratio_lets_a_layer_of_zeros_learn(tuned):
    network = plain_network(tuned=tuned)
    network.second.weight.set_data(Tensor(np.zeros((32, 16, 3, 3), np.float32)))
    options = ThorOptions(relative_damping=(0.1, 0.3), trust_ratio=0.2)
    falls = take(step_of(network, Thor(network, 0.01, 0.03, options, tuned=tuned)), 0)[1]
    assert np.isfinite(falls["second.weight"]).all() and falls["second.weight"].any()
    assert not falls["first.weight"].any()


def test_the_trace_rule_keeps_inverts_and_freezes_a_real_layer():
    network = nn.SequentialCell(nn.Dense(6, 3, weight_init="zeros", bias_init="zeros"))
    options = ThorOptions(interval=1, invert_above=0.01, freeze_below=0.001)
    step = step_of(network, Thor(network, 0.0, 0.0, options))
    x = np.random.default_rng(0).normal(size=(8, 6))

    def inverse_after(input_scale):  # the weights stay 0, so the trace goes with its square
        step(Tensor(x * input_scale, ms.float32), Tensor(np.arange(8, dtype=np.int32) % 3))
        state = step.state()
        return (state["thor.0.weight.a_inverse"] * state["thor.a_maxima"]).tolist()

    first = inverse_after(1)  # G is singular, and the damping given is 0
    assert inverse_after(1.002) == first
    second = inverse_after(2)
    assert second != first
    assert inverse_after(2.0001) == second
    assert inverse_after(5) == second
    assert step.optimizer.refreshes == 4


def test_mistakes_are_named():
    with pytest.raises(InputError, match="no trainable convolution or dense layer"):
        Thor(nn.BatchNorm2d(3), 0.1)
    with pytest.raises(InputError, match=r"'\*\.gamma' matches no trainable parameter"):
        Sgd(plain_network(), 0.1, no_decay=["*.gamma"])
