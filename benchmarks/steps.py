"""Step times and memory. The two sides of a ratio take turns, so both meet the same noise."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.baseline import Torch
from benchmarks.peak import flops_of_an_image, peak_flops
from thorflow.cluster.launch import Ranks
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.order import SampleOrder
from thorflow.optim.refresh import RefreshClock, refreshing
from thorflow.optim.schedules import run_length
from thorflow.recipes.load import load_settings
from thorflow.settings import Settings

Json = dict[str, Any]
Measure = Callable[..., Json]

SGD = {"optimizer.name": "sgd"}
TRAINING_IMAGES = {"cifar10-thor": 50_000, "imagenet-thor": 1_281_167}
CLASSES = {"resnet20": 10, "resnet50": 1000}


@contextmanager
def stepping(settings: Settings, ranks: int = 1, pin: bool = False) -> Iterator[Measure]:
    environment = {"OMP_NUM_THREADS": "1"} if pin else {}
    plan, root = ClusterPlan(device="CPU", ranks=ranks), str(Path(__file__).parents[1])
    with closing(Ranks(plan, environment, [root])) as running:

        def measure(steps: int, refresh: bool | None = None) -> Json:
            job = {"steps": steps, "refresh": refresh}
            results = running.call("benchmarks.rank_side:measure", job)
            return max(results, key=lambda result: result["seconds"])

        classes = CLASSES[settings.model.name]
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


def against_torch(recipe: str, batch: int, precision: str, steps: int) -> Json:
    settings = _settings(recipe, SGD, {"train.batch_size": batch, "train.precision": precision})
    with stepping(settings) as ours, Torch() as torch:
        torch.call("start", settings, CLASSES[settings.model.name])
        torch.call("measure", 2)
        seconds = medians(
            7,
            ours=lambda: ours(steps)["seconds"],
            torch=lambda: torch.call("measure", steps),
            peak=lambda: batch * flops_of_an_image(settings.model.name) / peak_flops(precision),
        )
    return {side: batch / time for side, time in seconds.items()}


def thor_against_sgd(recipe: str, batch: int, steps: int, rounds: int) -> Json:
    """`batch` is what one rank of the recipe takes."""
    settings = _settings(recipe, {"train.batch_size": batch})
    with (
        stepping(settings) as thor,
        stepping(_settings(recipe, SGD, {"train.batch_size": batch})) as sgd,
    ):
        seconds = medians(
            rounds,
            sgd=lambda: sgd(steps)["seconds"],
            plain=lambda: thor(steps, refresh=False)["seconds"],
            refresh=lambda: thor(1, refresh=True)["seconds"],
        )
        peaks = {"thor_kib": thor(1, False)["peak_kib"], "sgd_kib": sgd(1)["peak_kib"]}
    return (
        seconds
        | peaks
        | {"refresh_share": _refresh_share(load_settings(recipe), TRAINING_IMAGES[recipe])}
    )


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
