"""Accumulation, recomputing, shortcuts and PyNative mode, on one rank."""

import numpy as np
import pytest
from mindspore import Tensor

from tests.networks import batch, plain_network, weights_of
from tests.reference import assert_close
from thorflow.errors import InputError
from thorflow.layers.choice import choose_layers
from thorflow.models.families.resnet import network as resnet
from thorflow.models.family import build_network
from thorflow.optim.schedules import RunLength
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.recipes.load import load_settings
from thorflow.settings import ModelSettings, ThorOptions
from thorflow.training.assemble import count_micro_batches
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.parts import StepOptions
from thorflow.training.step import TrainStep, read
from thorflow.workloads.classification.training import build_step

pytestmark = pytest.mark.usefixtures("mindspore_here")


@pytest.mark.parametrize("thor", [False, True])
def test_accumulation_equals_the_large_batch(thor):
    def train(micro_batches):
        network, options = plain_network(), ThorOptions(interval=2, invert_above=0)
        optimizer = Thor(network, 0.01, 0.03, options) if thor else Sgd(network, 0.05)
        step = TrainStep(
            network,
            SmoothedCrossEntropy(),
            optimizer,
            options=StepOptions(micro_batches=micro_batches),
        )
        for index in range(3):
            for piece in zip(
                *(np.split(each, micro_batches) for each in batch(index)), strict=True
            ):
                loss = step(*map(Tensor, piece))
        assert step.steps == 3
        return read(loss), weights_of(network)

    (loss, whole), (accumulated_loss, accumulated) = train(1), train(4)
    assert accumulated_loss == pytest.approx(loss, rel=1e-4)
    for name, start in weights_of(plain_network()).items():
        assert_close(accumulated[name] - start, whole[name] - start, 1e-3)


@pytest.mark.parametrize(
    ("size", "most", "micro_batches"), [(8192, 32, 256), (90, 32, 3), (7, 4, 7), (8, None, 1)]
)
def test_pieces_are_equal_and_fit(size, most, micro_batches):
    assert (
        count_micro_batches(
            load_settings(None, {"train": {"batch_size": size, "micro_batch": most}})
        )
        == micro_batches
    )


def two_steps(**changes):
    settings = load_settings("cifar10-thor", {"train.precision": "float32"}, changes)
    step, random = build_step(settings, 3, RunLength(9, 9)), np.random.default_rng(0)
    first = {name: array.copy() for name, array in step.weights().items()}
    for _ in range(2):
        step(
            Tensor(random.standard_normal((4, 8, 8, 3), np.float32)), Tensor(np.int32([0, 1, 2, 0]))
        )
    return {name: array - first[name] for name, array in step.weights().items()}


@pytest.mark.parametrize("kernels", ["auto", "standard"])
def test_recomputing_and_pynative_mode_change_nothing(kernels, monkeypatch):
    monkeypatch.setitem(
        resnet.DESIGNS, "resnet20", resnet.Architecture(resnet.BasicBlock, (1, 1, 1), True)
    )
    chosen = {"model": {"shortcut": "A"}}
    plain = two_steps(**chosen, cluster={"kernels": kernels})
    recomputed = two_steps(**chosen, cluster={"kernels": kernels}, train={"recompute": True})
    eager = two_steps(**chosen, cluster={"kernels": kernels, "mode": "pynative"})
    for name, change in plain.items():
        assert_close(recomputed[name], change, 1e-2)
        assert_close(eager[name], change, 1e-2)


@pytest.mark.parametrize(("shortcut", "count"), [("A", 269_722), ("B", 272_474), ("C", 283962)])
def test_the_size_of_resnet20_with_each_shortcut(shortcut, count):
    network = build_network(ModelSettings(name="resnet20", shortcut=shortcut), 10, choose_layers())
    assert sum(weight.size for weight in network.trainable_params()) == count


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer.name": "thor"}, "THOR exchanges by all_reduce or float16"),
        ({"optimizer.name": "thor", "exchange.name": "block_momentum"}, "THOR exchanges"),
        ({"exchange.name": "block_momentum", "train.sync_batch_norm": True}, "exchanges weights"),
        ({"exchange.bits": 32}, "bits must be 1, 2, 4 or 8"),
        ({"optimizer": {"nesterov": True, "dampening": 0.5}}, "nesterov needs"),
    ],
)
def test_what_does_not_combine_is_refused_before_training(changes, message):
    with pytest.raises(InputError, match=message):
        load_settings("cifar10-1bit", changes)


def test_scale_up_gives_each_rank_the_whole_batch():
    settings = load_settings("cifar10-1bit", {"exchange.scale_up": True}).for_ranks(3)
    assert settings.train.batch_size == settings.for_ranks(2).train.batch_size == 384
