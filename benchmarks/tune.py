"""Repeats the trials in tuning.csv, or adds one, without touching the test set."""

import argparse
import csv
from pathlib import Path

from benchmarks.datasets import tuning_slice
from benchmarks.trial import run_trial
from thorflow.training.jobs import DatasetRef


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tune", description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as train/ and test/ folders")
    parser.add_argument("--add", nargs="+", metavar="WORD", help="a recipe, then KEY=VALUE ...")
    parser.add_argument("--trials", type=Path, default=Path(__file__).with_name("tuning.csv"))
    parser.add_argument("--work", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    dataset = tuning_slice(arguments.cifar.resolve(), arguments.work.resolve())
    if arguments.add:
        recipe, *settings = arguments.add
        top1 = _score(recipe, settings, dataset)
        with arguments.trials.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow([recipe, top1, " ".join(settings)])
        return
    with arguments.trials.open(newline="") as file:
        for row in csv.DictReader(file):
            _score(row["recipe"], row["settings"].split(), dataset)


def _score(recipe: str, settings: list[str], dataset: DatasetRef) -> float:
    result = run_trial(recipe, dict(setting.split("=", 1) for setting in settings), dataset)
    took = f"after {result['steps']} steps and {result['seconds']:.0f} s"
    print(recipe, *settings, f"top-1 {result['top1']:.4f} {took}", flush=True)
    return round(float(result["top1"]), 4)


if __name__ == "__main__":
    main()
