"""Steps of a network with batch norm: non-finite ones, loss scale, half precision and resuming."""

import mindspore as ms
import numpy as np
import pytest
import safetensors.numpy
from mindspore import Tensor, nn

from thorflow.layers.choice import choose_layers
from thorflow.models.image_network import initialize
from thorflow.optim.thor import Thor
from thorflow.settings import LossScaleSettings, ThorOptions
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.step import TrainStep, read

pytestmark = pytest.mark.usefixtures("mindspore_here")


def make_step(kernels="auto", precision="float32", float32_batch_norm=True, scale=128, seed=0):
    layers = choose_layers(kernels, precision, float32_batch_norm)
    network = nn.SequentialCell(
        layers.entry(),
        layers.conv(3, 16, 3),
        layers.norm(16, True),
        layers.max_pool(),
        layers.mean_pool(),
        layers.dense(16, 3),
    )
    initialize(network, seed)
    optimizer = Thor(
        network,
        lambda step: 0.05 / (1 + step),
        lambda step: 0.03 * 0.8**step,
        ThorOptions(interval=2, interval_growth=1.5, running_average=0.5),
        weight_decay=0.01,
        tuned=kernels == "auto",
        dtype=ms.float16 if precision == "float16" else ms.float32,
    )
    loss_scale = LossScaleSettings(initial=scale, dynamic=True, growth_steps=2)
    return TrainStep(network, SmoothedCrossEntropy(0.1), optimizer, loss_scale=loss_scale)


def take(step, poison=None):
    labels = np.arange(6, dtype=np.int32) % 3
    images = np.random.default_rng(step.steps).normal(size=(6, 8, 8, 3))
    images += np.eye(3)[labels][:, None, None]
    if poison is not None:
        images[0, 0, 0, 0] = poison
    return read(step(Tensor(images, ms.float32), Tensor(labels)))


def changed(before, after):
    return {n for n in before if not np.array_equal(before[n], after[n], equal_nan=True)}


@pytest.mark.parametrize("kernels", ["auto", "standard"])
def test_a_non_finite_step_changes_nothing_but_the_counters_and_the_scale(kernels):
    step = make_step(kernels)
    scales = []
    # Before the first refresh, on a plain step, and when a later refresh is due.
    for poison in (np.nan, None, np.inf, np.nan, None, None, None):
        before = step.state()
        take(step, poison)
        changes = {n for n in changed(before, step.state()) if not n.startswith("loss_scale")}
        if poison is None:
            assert {"1.weight", "2.running_mean", "velocity.1.weight"} <= changes
        else:
            assert changes == {"steps"}
        scales.append(read(step.loss_scale.value))
    assert scales == [64, 64, 32, 16, 16, 32, 32]
    assert read(step.loss_scale.skipped) == 3
    assert step.optimizer.refreshes == 2
    assert all(np.isfinite(array).all() for array in step.state().values())


@pytest.fixture(scope="module")
def float32_losses():
    step = make_step()
    return [take(step) for _ in range(16)]


@pytest.mark.parametrize(
    ("kernels", "precision", "float32_batch_norm"),
    [("standard", "float16", True), ("standard", "float16", False), ("auto", "bfloat16", True)],
)
def test_half_precision_follows_float32(float32_losses, kernels, precision, float32_batch_norm):
    step = make_step(kernels, precision, float32_batch_norm)
    losses = [take(step) for _ in range(16)]
    assert losses != float32_losses and losses[-1] < 0.7 * losses[0]
    np.testing.assert_allclose(losses, float32_losses, rtol=0.02)
    assert {weight.dtype for weight in step.network.get_parameters()} == {ms.float32}


def test_a_dynamic_scale_comes_down_from_a_float16_overflow():
    step = make_step("standard", "float16", scale=2**24)
    losses = [take(step) for _ in range(20)]
    assert 3 <= read(step.loss_scale.skipped) < 18
    assert read(step.loss_scale.value) < 2**22
    assert losses[-1] < losses[0]


def test_a_resumed_step_stays_on_its_schedules_bit_for_bit():
    whole = make_step()
    for _ in range(3):
        take(whole)
    resumed = make_step(seed=1)
    take(resumed)  # its graphs have run, and must still see the restored values
    resumed.restore(safetensors.numpy.load(safetensors.numpy.save(whole.state())))
    asked = []
    rate, damping = resumed.optimizer.rate, resumed.optimizer.observer.damping
    resumed.optimizer.rate = lambda step: asked.append(("rate", step)) or rate(step)
    resumed.optimizer.observer.damping = lambda step: (
        asked.append(("damping", step)) or damping(step)
    )
    assert [take(resumed) for _ in range(4)] == [take(whole) for _ in range(4)]
    assert not changed(whole.state(), resumed.state())
    assert sorted(asked) == [("damping", 5), ("rate", 3), ("rate", 4), ("rate", 5), ("rate", 6)]
