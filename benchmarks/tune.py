"""Repeats the trials in tuning.csv, or tries new settings, without touching the test set."""

import argparse
import csv
from pathlib import Path

from benchmarks.datasets import tuning_slice
from benchmarks.trial import run_trial


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tune", description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as train/ and test/ folders")
    parser.add_argument("--trials", type=Path, default=Path(__file__).with_name("tuning.csv"))
    parser.add_argument("--work", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    dataset = tuning_slice(arguments.cifar.resolve(), arguments.work.resolve())
    with arguments.trials.open(newline="") as file:
        for row in csv.DictReader(file):
            overrides = {key: value for key, value in row.items() if value and "." in key}
            result = run_trial(row["recipe"], overrides, dataset)
            print(row["recipe"], overrides, f"top-1 {result['top1']:.4f}", flush=True)


if __name__ == "__main__":
    main()
