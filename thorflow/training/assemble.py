"""From settings to a training step."""

from collections.abc import Mapping
from typing import Any

import mindspore as ms
from mindspore import nn

from thorflow.distributed.block_momentum import BlockMomentum
from thorflow.distributed.exchange import KEPT, world
from thorflow.distributed.quantized import Quantized
from thorflow.distributed.strategy import Strategy
from thorflow.models.choice import build_network, choose_layers
from thorflow.models.resnet import initialize
from thorflow.models.tuned import TunedLayers
from thorflow.optim.adaptive import Adaptive
from thorflow.optim.groups import Groups, route
from thorflow.optim.optimizer import Optimizer
from thorflow.optim.schedules import RunLength, damping_schedule, rate_schedule
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.settings import OptimizerName, OptimizerSettings, Settings
from thorflow.training.loss import Accuracy, SmoothedCrossEntropy
from thorflow.training.step import TrainStep

_WIRES = {"float16": "float16", "quantized": KEPT}


def build_step(settings: Settings, classes: int, length: RunLength, pieces: int = 1) -> TrainStep:
    train, chosen = settings.train, settings.optimizer
    layers = choose_layers(settings.cluster.kernels, train.precision, train.float32_batch_norm)
    layers.synchronized = train.sync_batch_norm and world()[1] > 1
    network = build_network(settings.model, classes, layers)
    initialize(network, settings.seed, settings.model.zero_init_residual)
    network.freeze(train.frozen_stages)
    if train.recompute:
        network.recompute_blocks()
    routes = route([w.name for w in network.trainable_params()], chosen.routes, chosen.name)
    parts = step_parts(settings, network, routes, length, isinstance(layers, TunedLayers))
    loss = SmoothedCrossEntropy(train.label_smoothing)
    return TrainStep(network, loss, pieces=pieces, **parts)


def count_pieces(settings: Settings) -> int:
    """The fewest equal pieces of a rank's batch that `train.micro_batch` allows."""
    own = settings.train.batch_size // world()[1]
    largest = min(own, settings.train.micro_batch or own)
    return own // next(size for size in range(largest, 0, -1) if own % size == 0)


def step_parts(
    settings: Settings,
    network: nn.Cell,
    routes: Mapping[str, OptimizerName],
    length: RunLength,
    tuned: bool,
) -> dict[str, Any]:
    """The keywords of a step that trains the parameters in `routes`."""
    names = sorted(set(routes.values()), key=lambda name: (name != "thor", name))
    parts = [
        _optimizer(name, settings, network, {w for w in routes if routes[w] == name}, length, tuned)
        for name in names
    ]
    multiples = [rate_multiple(settings.optimizer, name) for name in names]
    optimizer = parts[0] if multiples == [1] else Groups(parts, parts[0].rate, multiples)
    return {
        "optimizer": optimizer,
        "strategy": _strategy(settings, network, optimizer, routes, length),
        "metric": Accuracy(),
        "loss_scale": settings.train.loss_scale,
        "fusion": settings.cluster.gradient_fusion,
        "execution": settings.cluster,
    }


def rate_multiple(settings: OptimizerSettings, name: OptimizerName) -> float:
    return settings.peaks.get(name, settings.rate.peak) / settings.rate.peak


def _optimizer(
    name: OptimizerName,
    settings: Settings,
    network: nn.Cell,
    only: set[str],
    length: RunLength,
    tuned: bool,
) -> Optimizer:
    chosen, rate = settings.optimizer, rate_schedule(settings.optimizer.rate, length)
    keys = {"momentum", "dampening", "nesterov", "weight_decay", "no_decay", "rate_factors"}
    shared: dict[str, Any] = chosen.model_dump(include=keys) | {"tuned": tuned, "only": only}
    if name == "sgd":
        return Sgd(network, rate, **shared)
    if name != "thor":  # LazyAdam is Adam where every row has a gradient.
        return Adaptive(network, rate, chosen.ftrl if name == "ftrl" else chosen.adam, **shared)
    return Thor(
        network,
        rate,
        damping_schedule(chosen.thor.damping, length),
        chosen.thor,
        steps_per_epoch=length.steps_per_epoch,
        fusion=settings.cluster.second_order_fusion,
        dtype=ms.float16 if settings.train.precision == "float16" else ms.float32,
        **shared,
    )


def _strategy(
    settings: Settings,
    network: nn.Cell,
    optimizer: Optimizer,
    routes: Mapping[str, OptimizerName],
    length: RunLength,
) -> Strategy:
    chosen, batch = settings.exchange, settings.train.batch_size
    if chosen.name == "block_momentum":
        steps = max(1, round(chosen.block_samples / batch))
        parameters = list(network.get_parameters())
        return BlockMomentum(parameters, optimizer.momenta(), chosen, steps, length.steps)
    wires = {w: _WIRES.get(settings.exchange_of(name), "float32") for w, name in routes.items()}
    if KEPT in wires.values():
        warm_steps = -(-chosen.warm_start_samples // batch)
        return Quantized(optimizer.weights, wires, chosen.bits, warm_steps)
    return Strategy(wires)
