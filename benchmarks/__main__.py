"""Measures the table in docs/performance.md, and prints it.

Each finished measurement is kept in the work folder, so the same command goes on after a stop.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import first_answer, own_network, report, steps
from benchmarks.baseline import Torch
from benchmarks.datasets import prepared
from benchmarks.machine import processor_name
from benchmarks.trial import run_trial
from benchmarks.whole_flow import demo_and_overhead
from thorflow.layers.kernels.build import has_bfloat16
from thorflow.recipes.load import load_settings

Measurement = tuple[str, Callable[[], dict[str, Any]]]
SEEDS = (1, 2, 3)
# The best of Muon's trials, for long enough to reach 80%.
MUON = {
    "optimizer.name": "muon",
    "optimizer.muon.trust_ratio": 0.18,
    "optimizer.momentum": 0.85,
    "train.epochs": 1.85,
}


def quick_measurements() -> Iterator[Measurement]:
    batch = {"train.batch_size": 32}
    yield "step-resnet50", partial(steps.against_torch, "imagenet-thor", batch, 1)
    for name in ("convnext_tiny", "vit_small_patch16_224"):
        changes = {"model.name": name, "train.batch_size": 16, "data.preprocessing.size": 224}
        yield f"step-{name}", partial(steps.against_torch, "cifar10-sgd", changes, 1, True)
    yield "own-network", own_network.images_per_second
    yield "two-ranks", partial(steps.two_ranks_against_one, 5, rounds=15)


def slow_measurements(cifar: Path, work: Path) -> Iterator[Measurement]:
    def ours(recipe: str, overrides: dict[str, Any], curve: bool) -> dict[str, Any]:
        return run_trial(recipe, overrides, prepared(cifar, work), curve=curve)

    def torch(seed: int, compiled: bool = False) -> dict[str, Any]:
        precision = "bfloat16" if has_bfloat16() else "float32"
        settings = load_settings("cifar10-thor", MUON, {"seed": seed, "train.precision": precision})
        with Torch() as process:
            curve = seed == SEEDS[0] and not compiled
            return dict(process.call("train", settings, prepared(cifar, work), curve, compiled))

    yield "flow", demo_and_overhead
    for seed in SEEDS:
        curve = seed == SEEDS[0]
        yield f"race-thor-{seed}", partial(ours, "cifar10-thor", {"seed": seed}, curve)
        yield f"race-torch-{seed}", partial(torch, seed)
        yield f"race-sgd-{seed}", partial(ours, "cifar10-sgd", {"seed": seed}, curve)
    yield "race-compiled-1", partial(torch, SEEDS[0], compiled=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("cifar", nargs="?", type=Path, help="CIFAR-10 as train/ and test/ folders")
    mode.add_argument("--quick", action="store_true", help="only the step figures; needs no data")
    parser.add_argument("--work", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--only", nargs="+", default=["*"], help="names to measure, as in 'race-*'")
    parser.add_argument("--against", type=Path, help="another checkout, to time its `predict`")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    measurements = list(quick_measurements())
    if arguments.against:
        measurements.append(("predict", partial(first_answer.seconds, arguments.against.resolve())))
    if arguments.cifar:
        measurements += slow_measurements(arguments.cifar.resolve(), work)
    for name, measure in measurements:
        file = work / f"{name}.json"
        if not file.exists() and any(fnmatch(name, pattern) for pattern in arguments.only):
            print(f"Measuring {name}", flush=True)
            file.write_text(json.dumps(measure()))
    results = {file.stem: json.loads(file.read_text()) for file in sorted(work.glob("*.json"))}
    print(f"On {processor_name()}:\n\n{report.table(results)}")
    report.plot(results, work / "time-to-accuracy.png")


if __name__ == "__main__":
    main()
