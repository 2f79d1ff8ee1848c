"""What keeps the host out of a step's way, on a small network."""

import numpy as np
import pytest
from mindspore import Tensor, nn

from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.settings import ThorOptions
from thorflow.tensors.parameters import overwrite
from thorflow.training.guard import OwnStatistics
from thorflow.training.parts import StepOptions
from thorflow.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("mindspore_here")
RANDOM = np.random.default_rng(0)
BATCH = RANDOM.standard_normal((8, 300), np.float32), RANDOM.integers(0, 5, 8, np.int32)


def network():
    layers = nn.SequentialCell(nn.Dense(300, 200), nn.BatchNorm1d(200), nn.ReLU(), nn.Dense(200, 5))
    random = np.random.default_rng(1)
    for weight in layers.trainable_params():
        overwrite(weight, random.normal(0, 0.1, weight.shape).astype(np.float32))
    return layers


def test_a_refresh_on_the_device_sends_the_host_little_and_equals_the_host_s(monkeypatch):
    def trained(inversion):
        options = ThorOptions(interval=2, running_average=0.5, invert_above=0, inversion=inversion)
        thor = Thor(layers := network(), 0.01, 0.03, options, tuned=False)
        step = TrainStep(layers, nn.CrossEntropyLoss(), thor)
        for _ in range(4):
            step(*map(Tensor, BATCH))
        return step

    on_host, on_device = trained("cholesky"), trained("products")
    expected = on_host.state()
    assert on_device.state().keys() == expected.keys()
    for name, values in on_device.state().items():
        np.testing.assert_allclose(values, expected[name], rtol=2e-2, atol=2e-4, err_msg=name)

    read, as_numpy = [], Tensor.asnumpy
    monkeypatch.setattr(Tensor, "asnumpy", lambda t: read.append(t.nbytes) or as_numpy(t))
    on_device(*map(Tensor, BATCH))
    assert on_device.optimizer.refreshes == 3
    assert (
        0 < sum(read) < 0.001 * sum(probe.nbytes for probe in on_device.optimizer.observer.probes())
    )


def test_a_rank_s_own_statistics_recover_from_a_bad_batch(monkeypatch):
    monkeypatch.setattr(OwnStatistics, "STEPS_BETWEEN_CHECKS", 2)
    layers = network()
    optimizer = Sgd(layers, 0.01, tuned=False)
    step = TrainStep(
        layers, nn.CrossEntropyLoss(), optimizer, options=StepOptions(share_statistics=False)
    )
    for _ in range(2):
        step(*map(Tensor, BATCH))
    sound = step.weights()["1.moving_mean"].copy()
    step(Tensor(BATCH[0] * np.nan), Tensor(BATCH[1]))
    assert np.isnan(step.state()["1.moving_mean"]).all()
    np.testing.assert_array_equal(step.weights()["1.moving_mean"], sound)
    for _ in range(2):
        step(*map(Tensor, BATCH))
    mended = step.state()["1.moving_mean"]
    assert np.isfinite(mended).all() and (mended != sound).any()
