"""Runs `finetune` untouched on ants and bees, and beside timm on two small parts of CIFAR-10.

Each result is saved, so a stopped command continues where it was.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.finetune import sets, trials
from benchmarks.finetune.trials import Json
from thorflow.recipes.automatic import settle_network
from thorflow.recipes.load import load_settings

SEEDS = (1, 2, 3)
THORFLOW = Path(sys.executable).with_name("thorflow")


def whole_command(source: Path, seed: int) -> Json:
    """From a cold start, with only the weights at hand."""
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store"
        settle_network(load_settings("finetune", {"store": store}))
        cold = os.environ | {"XDG_CACHE_HOME": folder, "PREFECT_HOME": f"{folder}/prefect"}
        settings = [f"--set=data.source={source}", f"--set=store={store}", f"--set=seed={seed}"]
        began = time.perf_counter()
        command = [THORFLOW, "run", "finetune", *settings, "--json"]
        result = json.loads(subprocess.check_output(command, env=cold))
        return {"top1": result["metrics"]["top1"], "seconds": round(time.perf_counter() - began, 1)}


def race(name: str, source: Path, python: str, work: Path) -> None:
    """PyTorch gets the time that Thorflow took with the same seed."""
    ours, theirs = [], []
    for seed in SEEDS:
        keep = partial(trials.kept, work / "results.jsonl")
        run_ours = partial(trials.ours, source, work / "store", {"seed": seed})
        ours.append(keep({"set": name, "side": "thorflow", "seed": seed}, run_ours))
        options = {"seed": seed, "seconds": ours[-1]["seconds"]}
        run_timm = partial(trials.timm, python, source, options)
        theirs.append(keep({"set": name, "side": "timm", **options}, run_timm))
    show(f"{name}, Thorflow", ours)
    show(f"{name}, timm", theirs)


def show(title: str, results: list[Json]) -> None:
    columns = {key: [result[key] for result in results] for key in results[0]}
    means = (
        f"{key} {statistics.mean(values):.4g} ± {statistics.stdev(values):.2g}"
        for key, values in columns.items()
    )
    print(f"{title}: {', '.join(means)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("ants_bees", type=Path, help="with train and val")
    parser.add_argument("cifar10", type=Path, help="with train and test")
    parser.add_argument("--torch-python", default=sys.executable, help="one with PyTorch and timm")
    parser.add_argument("--work", type=Path, default=Path("benchmark-results/finetune"))
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    work.mkdir(parents=True, exist_ok=True)

    results = []
    for seed in SEEDS:
        run = partial(whole_command, arguments.ants_bees.absolute(), seed)
        results.append(trials.kept(work / "results.jsonl", {"set": "ants", "seed": seed}, run))
    show("ants and bees", results)
    for name, counts in (("even", sets.EVEN), ("long tail", sets.LONG_TAIL)):
        source = sets.made(work / name, partial(sets.cifar, arguments.cifar10, counts, False))
        race(name, source, arguments.torch_python, work)


if __name__ == "__main__":
    main()
