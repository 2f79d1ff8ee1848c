"""Batches of any number of tensors, and losses and metrics with names."""

import numpy as np
import pytest
from mindspore import Tensor, nn

from tests.reference import assert_close
from thorflow.errors import InputError
from thorflow.optim.sgd import Sgd
from thorflow.registry.checkpoints import Checkpoints
from thorflow.registry.curves import Curves
from thorflow.settings import Execution
from thorflow.storage.folder import Folder
from thorflow.training.loop import Loop
from thorflow.training.parts import StepOptions
from thorflow.training.resuming import Saver
from thorflow.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("mindspore_here")


class TwoWays(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(3, 1, "ones", has_bias=False)

    def construct(self, left, right):
        return self.dense(left), self.dense(right)


class TwoLosses(nn.Cell):
    output_names = ("left", "right")

    def construct(self, outputs, targets, importance):
        return ((outputs[0] - targets) ** 2).mean(), (outputs[1] * importance).mean()


class Error(nn.Cell):
    output_names = ("error",)

    def construct(self, outputs, targets, importance):
        return (outputs[0] - targets).abs().mean()


def made_up_batch():
    random = np.random.default_rng(0)
    return [random.standard_normal((4, width), np.float32) for width in (3, 3, 1, 1)]


def step_with(loss, **options):
    network = TwoWays()
    return TrainStep(network, loss, Sgd(network, 0.1), network_inputs=2, **options)


@pytest.mark.parametrize(("mode", "micro_batches"), [("graph", 1), ("graph", 2), ("pynative", 1)])
def test_every_tensor_is_used_and_every_scalar_gets_a_curve(tmp_path, mode, micro_batches):
    options = StepOptions(Execution(mode=mode), micro_batches=micro_batches)
    step = step_with(TwoLosses(), metric=Error(), options=options)
    saver = Saver(step, Checkpoints(Folder(str(tmp_path)), 1), None, "")
    loop = Loop(step, 1, 4, lambda _: None, saver, [], Curves.empty(1))
    left, right, targets, importance = batch = made_up_batch()
    columns = [map(Tensor, np.split(array, micro_batches)) for array in batch]
    loop.run(zip(*columns, strict=True))

    errors = left.sum(1, keepdims=True) - targets
    gradient = (2 * errors * left + importance * right).mean(0, keepdims=True)
    assert_close(step.weights()["dense.weight"], 1 - 0.1 * gradient)
    losses = {"left": np.mean(errors**2), "right": np.mean(right * importance) * 3}
    expected = {"loss": sum(losses.values()), **losses, "error": np.abs(errors).mean()}
    curves = loop.history.curves(4)
    assert curves.keys() == {*expected, "images_per_second", "refreshes"}
    assert {name: curves[name][0][1] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_names_must_fit_the_values_and_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A failed compilation leaves a folder.
    loss = TwoLosses()
    loss.output_names = ()
    with pytest.raises(InputError, match=r"The loss returns 2 value\(s\), not 1"):
        step_with(loss)(*map(Tensor, made_up_batch()))
    loss.output_names = ("loss", "right")
    with pytest.raises(InputError, match="are loss, right"):
        step_with(loss)


def test_a_tensor_that_nothing_takes_is_not_dropped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left, *rest = map(Tensor, made_up_batch())
    with pytest.raises(TypeError, match="number of provided arguments is 4"):
        step_with(TwoLosses())(left, *rest, left)
