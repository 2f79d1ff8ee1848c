"""From settings to a training step."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import mindspore as ms
from mindspore import nn

from thorflow.errors import InputError
from thorflow.optim.adamw import AdamW
from thorflow.optim.clipping import ClipByNorm
from thorflow.optim.combined import Combined
from thorflow.optim.ema import AveragedWeights
from thorflow.optim.fused_adam import FusedAdam
from thorflow.optim.muon import Muon, ThorMuon
from thorflow.optim.optimizer import Optimizer
from thorflow.optim.rule_optimizer import RuleOptimizer
from thorflow.optim.rules import Adam, Ftrl, Momentum, Rule
from thorflow.optim.schedules import RunLength, damping_schedule, rate_schedule
from thorflow.optim.sgd import Sgd
from thorflow.optim.thor import Thor
from thorflow.parallel.block_momentum import BlockMomentum
from thorflow.parallel.collectives import LOCAL, world
from thorflow.parallel.quantized import Quantized
from thorflow.parallel.strategy import Strategy
from thorflow.settings import WITH_CURVATURE, OptimizerName, OptimizerSettings, Settings

_ON_SGD = ("sgd", "muon", *WITH_CURVATURE)
_EXCHANGE_DTYPES = {"float16": "float16", "quantized": LOCAL}
_RULES: dict[OptimizerName, Callable[[OptimizerSettings], Rule]] = {
    "sgd": lambda settings: Momentum(settings.momentum, settings.dampening, settings.nesterov),
    "adam": lambda settings: Adam(settings.adam),
    "lazy_adam": lambda settings: Adam(settings.adam),  # It differs only in which rows it updates.
    "adamw": lambda settings: AdamW(settings.adam),
    "ftrl": lambda settings: Ftrl(settings.ftrl),
}


def count_micro_batches(settings: Settings) -> int:
    """The fewest equal micro-batches of a rank's batch that `train.micro_batch` allows."""
    own = settings.train.batch_size // world()[1]
    largest = min(own, settings.train.micro_batch or own)
    return own // next(size for size in range(largest, 0, -1) if own % size == 0)


def step_parts(
    settings: Settings,
    network: nn.Cell,
    routes: Mapping[str, OptimizerName],
    length: RunLength,
    tuned: bool,
    rest_is_frozen: bool = False,
) -> dict[str, Any]:
    """The keywords of a step that trains the parameters in `routes`. Others are updated by rows."""
    _refuse_conflicts(
        settings,
        []
        if rest_is_frozen
        else [w.name for w in network.trainable_params() if w.name not in routes],
    )
    chosen = settings.optimizer
    # THOR goes first, since it may refuse a step for all.
    names = sorted(set(routes.values()), key=lambda name: (name not in WITH_CURVATURE, name))
    parts = [
        _optimizer(name, settings, network, {w for w in routes if routes[w] == name}, length, tuned)
        for name in names
    ]
    multiples = [rate_multiple(chosen, name) for name in names]
    optimizer = parts[0] if multiples == [1] else Combined(parts, parts[0].rate, multiples)
    ema = chosen.ema
    return {
        "optimizer": optimizer,
        "clip": ClipByNorm(chosen.clip_norm, optimizer.tuned) if chosen.clip_norm else None,
        "average": AveragedWeights(network, ema.decay, ema.warmup) if ema.decay else None,
        "strategy": _strategy(settings, network, optimizer, routes, length),
        "loss_scale": settings.train.loss_scale,
        "share_statistics": settings.train.share_statistics,
        "fusion": settings.cluster.gradient_fusion,
        "shared_memory": settings.cluster.shared_memory,
        "execution": settings.cluster,
    }


def rate_multiple(settings: OptimizerSettings, name: OptimizerName) -> float:
    return settings.peaks.get(name, settings.rate.peak) / settings.rate.peak


def update_rule(settings: OptimizerSettings, name: OptimizerName) -> Rule:
    """That of THOR and Muon is momentum SGD, for all that is no convolution or dense layer."""
    return _RULES["sgd" if name in _ON_SGD else name](settings)


def _refuse_conflicts(settings: Settings, by_rows: list[str]) -> None:
    chosen = settings.optimizer
    if chosen.ema.decay and settings.exchange.name == "block_momentum":
        raise InputError(
            "optimizer.ema.decay does not go with exchange.name: block_momentum, "
            "under which each rank has weights of its own."
        )
    tables = ", ".join(by_rows)
    for key, value in (("clip_norm", chosen.clip_norm), ("ema.decay", chosen.ema.decay)):
        if tables and value:
            raise InputError(f"optimizer.{key} can't cover what is updated by rows: {tables}.")


def _optimizer(
    name: OptimizerName,
    settings: Settings,
    network: nn.Cell,
    only: set[str],
    length: RunLength,
    tuned: bool,
) -> Optimizer:
    chosen = settings.optimizer
    rate = rate_schedule(chosen.rate, length)
    shared: dict[str, Any] = chosen.model_dump(include={"weight_decay", "no_decay", "rate_factors"})
    shared |= {"tuned": tuned, "only": only}
    if name not in _ON_SGD:
        rule = update_rule(chosen, name)
        if type(rule) is Adam:
            return FusedAdam(network, rate, rule, **shared)
        return RuleOptimizer(network, rate, rule, **shared)
    shared |= chosen.model_dump(include={"momentum", "dampening", "nesterov"})
    if name == "sgd":
        return Sgd(network, rate, **shared)
    if name == "muon":
        return Muon(network, rate, chosen.muon, **shared)
    shared |= {
        "steps_per_epoch": length.steps_per_epoch,
        "fusion": settings.cluster.second_order_fusion,
        "dtype": ms.float16 if settings.train.precision == "float16" else ms.float32,
    }
    if name == "thor_muon":
        return ThorMuon(network, rate, chosen.muon, **shared)
    return Thor(network, rate, damping_schedule(chosen.thor.damping, length), chosen.thor, **shared)


def _strategy(
    settings: Settings,
    network: nn.Cell,
    optimizer: Optimizer,
    routes: Mapping[str, OptimizerName],
    length: RunLength,
) -> Strategy:
    chosen = settings.exchange
    batch = settings.train.batch_size
    if chosen.name == "block_momentum":
        steps = max(1, round(chosen.block_samples / batch))
        parameters = list(network.get_parameters())
        return BlockMomentum(parameters, optimizer.momenta(), chosen, steps, length.steps)
    exchange_dtypes = {
        w: _EXCHANGE_DTYPES.get(settings.exchange_of(name), "float32") for w, name in routes.items()
    }
    if LOCAL in exchange_dtypes.values():
        warm_steps = math.ceil(chosen.warm_start_samples / batch)
        return Quantized(optimizer.weights, exchange_dtypes, chosen.bits, warm_steps)
    return Strategy(exchange_dtypes)
