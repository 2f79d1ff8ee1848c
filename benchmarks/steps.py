"""Step times and memory. The two sides of a ratio take turns, so both meet the same noise."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.baseline import Torch
from thorflow.cluster.launch import Ranks
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.order import SampleOrder
from thorflow.layers.kernels.build import has_bfloat16
from thorflow.optim.refresh import RefreshClock, refreshing
from thorflow.optim.schedules import run_length
from thorflow.recipes.load import load_settings
from thorflow.settings import Settings

Json = dict[str, Any]
Measure = Callable[..., Json]

SGD = {"optimizer.name": "sgd"}
TRAINING_IMAGES = {"cifar10-thor": 50_000, "imagenet-thor": 1_281_167}


@contextmanager
def stepping(settings: Settings, ranks: int = 1, pin: bool = False) -> Iterator[Measure]:
    environment = {"OMP_NUM_THREADS": "1"} if pin else {}
    plan, root = ClusterPlan(device="CPU", ranks=ranks), str(Path(__file__).parents[1])
    with closing(Ranks(plan, environment, [root])) as running:

        def measure(steps: int, refresh: bool | None = None, work: str = "measure") -> Json:
            job = {"steps": steps, "refresh": refresh}
            results = running.call(f"benchmarks.rank_side:{work}", job)
            return max(results, key=lambda result: result["seconds"])

        classes = _classes(settings)
        job = {"settings": settings.model_dump(), "classes": classes, "pin": pin}
        running.call("benchmarks.rank_side:start", job)
        measure(2)  # compiles every graph
        yield measure


def medians(rounds: int, **sides: Callable[[], float]) -> dict[str, float]:
    times = [[side() for side in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*times, strict=True)), strict=True))


def _settings(recipe: str, *overrides: Json) -> Settings:
    # A rate too small to matter, and no trace rule: every refresh inverts every layer.
    still = {"optimizer.rate.peak": 1e-4, "optimizer.thor.invert_above": 0}
    return load_settings(recipe, still, {"train.precision": "auto"}, *overrides)


def _classes(settings: Settings) -> int:
    return 10 if settings.model.name == "resnet20" else 1000


def against_torch(recipe: str, changes: Json, steps: int, forward: bool = False) -> Json:
    """Seconds of a step, and peak memory. PyTorch takes SGD's step, whatever ours is."""
    precision = {"train.precision": "bfloat16" if has_bfloat16() else "float32"}
    settings = _settings(recipe, changes)
    with stepping(settings) as ours, Torch() as eager, Torch() as compiled:
        for torch in (eager, compiled):
            theirs = _settings(recipe, changes, SGD, precision)
            torch.call("start", theirs, _classes(settings), torch is compiled)
            torch.call("measure", 2)
        refreshes = settings.optimizer.name != "sgd"
        sides = {
            "ours": lambda: ours(steps, False if refreshes else None)["seconds"],
            "eager": lambda: eager.call("measure", steps)["seconds"],
            "compiled": lambda: compiled.call("measure", steps)["seconds"],
        }
        result = medians(5, **sides)
        if refreshes:
            refresh = medians(3, refresh=lambda: ours(1, True)["seconds"])["refresh"]
            share = _refresh_share(load_settings(recipe), TRAINING_IMAGES[recipe])
            result["ours"] += (refresh - result["ours"]) * share
        result["our_kib"] = ours(1)["peak_kib"]
        result["torch_kib"] = eager.call("measure", 1)["peak_kib"]
        if forward:
            result["forward"] = medians(
                5,
                ours=lambda: ours(steps, work="forward")["seconds"],
                eager=lambda: eager.call("measure", steps, True)["seconds"],
                compiled=lambda: compiled.call("measure", steps, True)["seconds"],
            )
    return result | {"batch": settings.train.batch_size}


def _refresh_share(settings: Settings, images: int) -> float:
    """The share of the recipe's steps that refresh."""
    length = run_length(settings, SampleOrder(images, settings.train.batch_size, settings.seed))
    chosen = settings.optimizer
    thor = refreshing(chosen.muon) if chosen.name == "thor_muon" else chosen.thor
    clock = RefreshClock(thor.interval, thor.interval_growth, length.steps_per_epoch)
    while clock.next_step < length.steps:
        clock.refreshed(int(clock.next_step))
    return int(clock.refreshes) / length.steps


def two_ranks_against_one(steps: int, rounds: int) -> Json:
    """`apart` is two ranks that never exchange: the most that this machine's two cores give."""
    settings = _settings("cifar10-sgd")
    endless_block = {"exchange.name": "block_momentum", "exchange.block_samples": 10**9}
    with (
        stepping(settings, 1, pin=True) as one,
        stepping(settings, 2, pin=True) as two,
        stepping(_settings("cifar10-sgd", endless_block), 2, pin=True) as apart,
    ):
        seconds = medians(
            rounds,
            one=lambda: one(steps)["seconds"],
            two=lambda: two(steps)["seconds"],
            apart=lambda: apart(steps)["seconds"],
        )
    return {side: settings.train.batch_size / time for side, time in seconds.items()}
