"""Runs the user's network and loss on made-up images, so that a mistake shows before any data."""

import logging

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from thorflow.cluster.heartbeat import heart
from thorflow.errors import InputError
from thorflow.models.mindir import inference_graph, load_graph, with_weights
from thorflow.models.own.dropout import Noise
from thorflow.models.own.loading import blamed_on
from thorflow.models.own.network import build_own_network
from thorflow.settings import Settings
from thorflow.training.runtime import compiled
from thorflow.workloads.classification.networks import training_loss, training_network

CLASSES = 10
"""The data's are not known yet."""
_IMAGES = 3

log = logging.getLogger(__name__)


def dry_run_network(settings: Settings) -> None:
    name = settings.model.name
    size = settings.data.preprocessing.size
    outputs = settings.model.outputs or CLASSES
    images = np.random.default_rng(0).standard_normal((_IMAGES, 3, size, size), np.float32)
    network = build_own_network(settings.model, outputs, settings.seed)
    with blamed_on(name):
        # Outside a graph first, where a mistake has an ordinary traceback.
        for training in (True, False):
            logits = network.set_train(training)(Tensor(images))
            _check_shape(name, logits, (_IMAGES, outputs), "logits")
            expected = logits.asnumpy()
        heart.expect_delay()
        weights = {parameter.name: parameter.asnumpy() for parameter in network.get_parameters()}
        graph = load_graph(with_weights(inference_graph(network, size), weights))
        if not np.allclose(graph(Tensor(images)).asnumpy(), expected, rtol=1e-2, atol=1e-2):
            raise InputError(
                f"The graph of {name} gives other logits than the network itself. Outside "
                "training, it must use no randomness, and must work for any number of images."
            )
        heart.expect_delay()
        _dry_run_training(settings, outputs, Tensor(images.transpose(0, 2, 3, 1).copy()))


def _dry_run_training(settings: Settings, outputs: int, images: Tensor) -> None:
    noise = Noise()
    network = training_network(settings, outputs, noise)[0].set_train()
    forward = compiled(network, settings.cluster)
    logits = []
    for _ in range(2):
        noise.start_step(settings.seed, 0, 0)
        logits.append(forward(images).asnumpy().copy())
    if not np.allclose(logits[0], logits[1], rtol=1e-5, atol=0, equal_nan=True):
        log.warning(
            "%s draws random numbers that no checkpoint holds, so a resumed run will differ from "
            "an uninterrupted one. Those of nn.Dropout and nn.Dropout2d resume exactly.",
            settings.model.name,
        )


def dry_run_loss(settings: Settings, name: str) -> None:
    outputs = settings.model.outputs or CLASSES
    loss: nn.Cell = training_loss(settings, outputs)
    logits = Tensor(np.random.default_rng(0).standard_normal((_IMAGES, outputs), np.float32))
    targets = Tensor(np.arange(_IMAGES, dtype=np.int32) % outputs)
    if settings.data.augmentation.mixup or settings.data.augmentation.cutmix:
        targets = Tensor(np.full((_IMAGES, outputs), 1 / outputs, np.float32))
    with blamed_on(name):
        _check_shape(name, loss(logits, targets), (), "the batch's mean loss")
        compiled(ms.grad(loss), settings.cluster)(logits, targets).asnumpy()
    if weights := loss.trainable_params():
        raise InputError(f"{name} has the parameter {weights[0].name}, but a loss is not trained.")


def _check_shape(name: str, value: object, shape: tuple[int, ...], what: str) -> None:
    found = value.shape if isinstance(value, Tensor) else f"a {type(value).__name__}"
    if found != shape:
        raise InputError(
            f"For {_IMAGES} images, {name} must return {what} in the shape {shape}, not {found}."
        )
