"""From settings to a training step."""

from collections.abc import Mapping
from typing import Any

import mindspore as ms
from mindspore import nn

from thorflow.optim.adaptive import Adaptive
from thorflow.optim.groups import Groups
from thorflow.optim.optimizer import Optimizer
from thorflow.optim.schedules import RunLength, damping_schedule, rate_schedule
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.parallel.block_momentum import BlockMomentum
from thorflow.parallel.collectives import LOCAL, world
from thorflow.parallel.quantized import Quantized
from thorflow.parallel.strategy import Strategy
from thorflow.settings import OptimizerName, OptimizerSettings, Settings

_EXCHANGE_DTYPES = {"float16": "float16", "quantized": LOCAL}


def count_micro_batches(settings: Settings) -> int:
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
    exchange_dtypes = {
        w: _EXCHANGE_DTYPES.get(settings.exchange_of(name), "float32") for w, name in routes.items()
    }
    if LOCAL in exchange_dtypes.values():
        warm_steps = -(-chosen.warm_start_samples // batch)
        return Quantized(optimizer.weights, exchange_dtypes, chosen.bits, warm_steps)
    return Strategy(exchange_dtypes)
