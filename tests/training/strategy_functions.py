"""What the tests of the exchange strategies run inside their ranks."""

from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from tests.networks import batch, plain_network
from thorflow.layers.standard import Layers
from thorflow.layers.tuned import TunedLayers
from thorflow.models.families.resnet import network as resnet
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.settings import Settings
from thorflow.tensors.parameters import overwrite
from thorflow.training.assemble import assemble_step
from thorflow.training.jobs import TrainJob
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.workloads.on_ranks import train


def train_plain(job):
    (rank, ranks), network = world(), plain_network()
    settings = Settings.model_validate(job["settings"])
    length = RunLength(job["steps"], job["steps"])
    step = assemble_step(settings, network, SmoothedCrossEntropy(), length, tuned=False)
    for index in range(job["steps"]):
        images, labels = (np.split(part, ranks)[rank] for part in batch(index))
        if index == job.get("poisoned_step") and rank == 1:
            images[0, 0, 0, 0] = np.nan
        step(Tensor(images), Tensor(labels))
    np.savez(Path(job["folder"], f"{rank}.npz"), **step.weights())


def normalize(job):
    """Outputs, gradients and statistics of batch norm on this rank's part of one batch."""
    (rank, ranks), random = world(), np.random.default_rng(0)
    layers = TunedLayers() if job["tuned"] else Layers()
    layers.synchronized = ranks > 1
    norm = layers.norm(16, relu=True).set_train()
    for parameter in norm.get_parameters():
        overwrite(parameter, random.uniform(0.5, 1.5, 16).astype(np.float32))
    whole = (
        3
        + random.standard_normal((3, 4, 16, 16, 16), np.float32)
        * np.float32([1, 2, 3, 4])[:, None, None, None]
    )
    x, shortcut, weights = (Tensor(np.split(each, ranks)[rank]) for each in whole)

    def loss(x, shortcut):
        y = norm(x, shortcut - 3)
        return ops.sum(y * weights), y

    differentiate = ms.jit(ms.value_and_grad(loss, (0, 1), norm.trainable_params(), has_aux=True))
    (_, y), ((dx, dshortcut), (dgain, dbias)) = differentiate(x, shortcut)
    found = {"y": y, "dx": dx, "dshortcut": dshortcut, "dgain": dgain, "dbias": dbias}
    found |= {"mean": norm.running_mean, "variance": norm.running_var}
    np.savez(Path(job["folder"], f"{rank}.npz"), **{n: t.asnumpy() for n, t in found.items()})


def train_small(job):
    """The real job, on a network of three blocks."""
    usual = resnet.DESIGNS["resnet20"]
    resnet.DESIGNS["resnet20"] = resnet.Architecture(resnet.BasicBlock, (1, 1, 1), True)
    try:
        return train(TrainJob.model_validate(job), lambda _: None).model_dump()
    finally:
        resnet.DESIGNS["resnet20"] = usual
