"""A recipe that names no optimizer against tuned SGD, on 3,000 CIFAR-10 images.

Each result is saved, so a stopped command continues where it was.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.datasets import prepared
from benchmarks.finetune import sets
from benchmarks.finetune.trials import kept
from benchmarks.trial import run_trial

SEEDS = (1, 2, 3)
IMAGES_OF_EACH_CLASS = (300,) * 10
BARE = {"data.preprocessing.size": 32, "train.epochs": 3, "train.batch_size": 64}
SGD = {"optimizer": {"name": "sgd", "rate": {"warmup_share": 0.15}, "nesterov": True}}
"""That of `cifar10-sgd`."""
SGD_RATES = {"resnet18": 0.006, "resnet34": 0.002, "resnet50": 0.005}
"""The best on the tuning images, with another seed. Zeroed residual branches did worse there."""


def trials(network: str, seed: int) -> dict[str, dict[str, Any]]:
    default = BARE | {"model.name": network, "seed": seed}
    rate = {"optimizer.rate.peak": SGD_RATES[network]}
    return {"default": default, "SGD": default | SGD | rate}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.defaults", description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as train/ and test/ folders")
    parser.add_argument("--work", type=Path, default=Path("benchmark-results/defaults"))
    parser.add_argument("--tuning", action="store_true", help="on other images, none from test/")
    arguments = parser.parse_args()
    work, images = arguments.work.resolve(), "tuning" if arguments.tuning else "test"
    write = partial(sets.cifar, arguments.cifar, IMAGES_OF_EACH_CLASS, arguments.tuning)
    dataset = prepared(sets.made(work / images, write), work)
    for network in SGD_RATES:
        results: dict[str, list[dict[str, Any]]] = {}
        for seed in SEEDS:
            for side, overrides in trials(network, seed).items():
                measure = partial(run_trial, None, overrides, dataset)
                result = kept(work / f"{images}.jsonl", overrides, measure)
                results.setdefault(side, []).append(result)
        for side, runs in results.items():
            scores = ", ".join(f"{run['top1']:.1%}" for run in runs)
            seconds = statistics.median(run["seconds"] for run in runs)
            print(f"{network}, {side}: top-1 {scores}, after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
