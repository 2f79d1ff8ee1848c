"""Races the recipes, and prints a table and draws a plot. A stopped command continues."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.datasets import subset
from benchmarks.finetune.trials import kept
from benchmarks.machine import processor_name
from benchmarks.thor_race import report
from benchmarks.thor_race.recipes import IMAGES_OF_EACH_CLASS, RACERS
from benchmarks.trial import run_trial


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.thor_race", description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as train/ and test/ folders")
    parser.add_argument("--work", type=Path, default=Path("benchmark-results/thor-race"))
    parser.add_argument("--only", nargs="+", choices=RACERS, default=RACERS, metavar="NAME")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    dataset = subset(arguments.cifar, work, IMAGES_OF_EACH_CLASS)
    results = {}
    for name in arguments.only:
        recipe, changes = RACERS[name]
        measure = partial(run_trial, recipe, changes, dataset, curve=True)
        results[name] = kept(work / "runs.jsonl", {"name": name}, measure)
    print(f"On {processor_name()}:\n\n{report.table(results)}")
    report.plot(results, work / "thor-race.png")


if __name__ == "__main__":
    main()
