"""From settings to a training step."""

from typing import Any

import mindspore as ms

from thorflow.models.choice import build_network, choose_layers
from thorflow.models.resnet import initialize
from thorflow.models.tuned import TunedLayers
from thorflow.optim.optimizer import Optimizer
from thorflow.optim.schedules import RunLength, damping_schedule, rate_schedule
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.settings import Settings
from thorflow.training.loss import Accuracy, SmoothedCrossEntropy
from thorflow.training.step import TrainStep


def build_step(settings: Settings, classes: int, length: RunLength) -> TrainStep:
    train, chosen, cluster = settings.train, settings.optimizer, settings.cluster
    layers = choose_layers(cluster.kernels, train.precision, train.float32_batch_norm)
    network = build_network(settings.model, classes, layers)
    initialize(network, settings.seed, settings.model.zero_init_residual)
    network.freeze(train.frozen_stages)
    rate = rate_schedule(chosen.rate, length)
    shared: dict[str, Any] = {
        "momentum": chosen.momentum,
        "nesterov": chosen.nesterov,
        "weight_decay": chosen.weight_decay,
        "no_decay": chosen.no_decay,
        "rate_factors": chosen.rate_factors,
        "tuned": isinstance(layers, TunedLayers),
    }
    optimizer: Optimizer
    if chosen.name == "sgd":
        optimizer = Sgd(network, rate, **shared)
    else:
        optimizer = Thor(
            network,
            rate,
            damping_schedule(chosen.thor.damping, length),
            chosen.thor,
            steps_per_epoch=length.steps_per_epoch,
            fusion=cluster.second_order_fusion,
            dtype=ms.float16 if train.precision == "float16" else ms.float32,
            **shared,
        )
    return TrainStep(
        network,
        SmoothedCrossEntropy(train.label_smoothing),
        optimizer,
        metric=Accuracy(),
        loss_scale=train.loss_scale,
        fusion=cluster.gradient_fusion,
        execution=cluster,
    )
