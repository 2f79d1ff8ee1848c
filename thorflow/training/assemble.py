"""From settings to a training step."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import mindspore as ms
from mindspore import nn

from thorflow.errors import InputError
from thorflow.optim.adamw import AdamW
from thorflow.optim.chain import Chain, Link, Route
from thorflow.optim.clipping import ClipByNorm
from thorflow.optim.descent import Descent
from thorflow.optim.fused_adam import FusedAdam
from thorflow.optim.groups import route
from thorflow.optim.muon import whitened_muon
from thorflow.optim.optimizer import Optimizer
from thorflow.optim.orthogonal import OrthogonalDescent
from thorflow.optim.rule_optimizer import RuleDescent
from thorflow.optim.rules import Adam, Ftrl, Momentum, Rule
from thorflow.optim.schedules import RunLength, damping_schedule, rate_schedule
from thorflow.optim.thor import Precondition
from thorflow.parallel.block_momentum import BlockMomentum
from thorflow.parallel.collectives import LOCAL, world
from thorflow.parallel.quantized import Quantized
from thorflow.parallel.strategy import Strategy
from thorflow.settings import WITH_CURVATURE, OptimizerName, OptimizerSettings, Settings
from thorflow.training.ema import AveragedWeights
from thorflow.training.parts import StepOptions, StepPart
from thorflow.training.step import TrainStep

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


def assemble_step(
    settings: Settings,
    network: nn.Cell,
    loss: nn.Cell,
    length: RunLength,
    tuned: bool,
    *,
    only: Collection[str] | None = None,
    parts: Sequence[StepPart] = (),
    micro_batches: int = 1,
    **forward: Any,
) -> TrainStep:
    """It trains the parameters in `only`, or all that no part updates by rows. `forward` are
    `TrainStep`'s `metric` and `network_inputs`."""
    by_rows = [each.name for part in parts for each in part.sparse_parameters]
    optimizer = assemble_optimizer(settings, network, length, tuned, only, by_rows)
    ema = settings.optimizer.ema
    if ema.decay:
        parts = [*parts, AveragedWeights(network, ema, settings.cluster)]
    options = StepOptions(
        execution=settings.cluster,
        strategy=_strategy(settings, network, optimizer, length),
        micro_batches=micro_batches,
        # An average of the weights takes in the statistics of every step, so those must be sound.
        share_statistics=settings.train.share_statistics or bool(ema.decay),
        shared_memory=settings.cluster.shared_memory,
    )
    return TrainStep(
        network,
        loss,
        optimizer,
        loss_scale=settings.train.loss_scale,
        fusion=settings.cluster.gradient_fusion,
        options=options,
        parts=parts,
        **forward,
    )


def assemble_optimizer(
    settings: Settings,
    network: nn.Cell,
    length: RunLength,
    tuned: bool,
    only: Collection[str] | None = None,
    by_rows: Sequence[str] = (),
) -> Optimizer:
    _refuse_conflicts(settings, by_rows)
    chosen = settings.optimizer
    groups = defaultdict(list)
    for weight, name in route(network, chosen).items():
        if weight not in by_rows and (only is None or weight in only):
            groups[name].append(weight)
    # THOR goes first, since it may refuse a step for all.
    names = sorted(groups, key=lambda name: (name not in WITH_CURVATURE, name))
    routes = [
        Route(_links(name, settings, length), set(groups[name]), rate_multiple(chosen, name))
        for name in names
    ]
    return Chain(
        network,
        rate_schedule(chosen.rate, length),
        [ClipByNorm(chosen.clip_norm), *routes] if chosen.clip_norm else routes,
        weight_decay=chosen.weight_decay,
        no_decay=chosen.no_decay,
        rate_factors=chosen.rate_factors,
        tuned=tuned,
        only=[weight for name in names for weight in groups[name]],
    )


def rate_multiple(settings: OptimizerSettings, name: OptimizerName) -> float:
    return settings.peaks.get(name, settings.rate.peak) / settings.rate.peak


def update_rule(settings: OptimizerSettings, name: OptimizerName) -> Rule:
    """That of THOR and Muon is momentum SGD, for all that is no convolution or dense layer."""
    return _RULES["sgd" if name in _ON_SGD else name](settings)


def _refuse_conflicts(settings: Settings, by_rows: Sequence[str]) -> None:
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


def _links(name: OptimizerName, settings: Settings, length: RunLength) -> list[Link]:
    chosen = settings.optimizer
    rule = update_rule(chosen, name)
    if not isinstance(rule, Momentum):
        return [FusedAdam(rule) if type(rule) is Adam else RuleDescent(rule)]
    second_order: dict[str, Any] = {
        "steps_per_epoch": length.steps_per_epoch,
        "fusion": settings.cluster.second_order_fusion,
        "dtype": ms.float16 if settings.train.precision == "float16" else ms.float32,
    }
    damping = damping_schedule(chosen.thor.damping, length)
    before: dict[str, Callable[[], list[Link]]] = {
        "sgd": list,
        "muon": lambda: [OrthogonalDescent(chosen.muon)],
        "thor": lambda: [Precondition(damping, chosen.thor, **second_order)],
        "thor_muon": lambda: whitened_muon(chosen.muon, **second_order),
    }
    return [*before[name](), Descent(rule)]


def _strategy(
    settings: Settings,
    network: nn.Cell,
    optimizer: Optimizer,
    length: RunLength,
) -> Strategy:
    chosen = settings.exchange
    batch = settings.train.batch_size
    if chosen.name == "block_momentum":
        steps = max(1, round(chosen.block_samples / batch))
        parameters = list(network.get_parameters())
        return BlockMomentum(parameters, optimizer.momenta(), chosen, steps, length.steps)
    routes = route(network, settings.optimizer)
    exchange_dtypes = {
        weight.name: _EXCHANGE_DTYPES.get(settings.exchange_of(routes[weight.name]), "float32")
        for weight in optimizer.weights
    }
    if LOCAL in exchange_dtypes.values():
        warm_steps = math.ceil(chosen.warm_start_samples / batch)
        return Quantized(optimizer.weights, exchange_dtypes, chosen.bits, warm_steps)
    return Strategy(exchange_dtypes)
