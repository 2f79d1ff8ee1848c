"""Each way of exchanging, on two ranks: accuracy, bytes on the interface, and time on a slow link.

It needs a network of its own, whose loopback carries nothing else:

    unshare --net --map-root-user python -m benchmarks.exchange CIFAR10
"""

import argparse
import json
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psutil

from benchmarks.datasets import subset
from thorflow.cluster import calls
from thorflow.recipes.load import load_settings
from thorflow.training.jobs import DatasetRef, EvaluateJob, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.jobs import plan_run

STRATEGIES = {
    "1-bit": ("cifar10-1bit", {}),
    "block-momentum": ("cifar10-block-momentum", {}),
    "all-reduce": ("cifar10-1bit", {"exchange.name": "all_reduce"}),
    "float16": ("cifar10-1bit", {"exchange.name": "float16"}),
}
# Epochs, the link's rate for both directions together, and the seed.
RUNS = {f"short-{seed}": (5, None, seed) for seed in (1, 2, 3)} | {"slow-link": (1, "50mbit", 1)}
IMAGES_OF_A_CLASS = 1200


def measure(
    strategy: str, epochs: float, rate: str | None, seed: int, dataset: DatasetRef
) -> dict[str, Any]:
    recipe, changes = STRATEGIES[strategy]
    apart = {"train.epochs": epochs, "seed": seed, "cluster.shared_memory": False}
    settings = load_settings(recipe, changes, apart)
    queue = ["tbf", "rate", rate, "burst", "128kb", "latency", "1s"] if rate else ["pfifo"]
    subprocess.run(["tc", "qdisc", "replace", "dev", "lo", "root", *queue], check=True)
    plan = plan_run(settings)
    with tempfile.TemporaryDirectory() as run, calls.keep_ranks():
        calls.probe(plan)
        before = _bytes_sent()
        job = TrainJob(settings=settings, dataset=dataset, run_url=run)
        result = jobs.train(plan, job, lambda _: None)
        measured = {
            "bytes_a_step": (_bytes_sent() - before) / result.steps,
            "seconds": result.train_seconds,
        }
        if not rate:
            measured["top1"] = jobs.evaluate(
                plan, EvaluateJob(model=result.model, dataset=dataset)
            ).metrics["top1"]
    return measured


def _bytes_sent() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.exchange", description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as train/ and test/ folders")
    parser.add_argument("--work", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--exchanges", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    arguments = parser.parse_args()
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup]:
        parser.error("This would slow down a network that is in use. Start it under unshare.")
    subprocess.run(["ip", "link", "set", "lo", "mtu", "1500", "up"], check=True)
    dataset = subset(arguments.cifar.resolve(), arguments.work.resolve(), IMAGES_OF_A_CLASS, "L")
    (results := arguments.work / "exchange").mkdir(exist_ok=True)
    for run in arguments.only:
        for strategy in arguments.exchanges:
            if not (file := results / f"{run}-{strategy}.json").exists():
                file.write_text(json.dumps(measure(strategy, *RUNS[run], dataset)))
            print(run, strategy, file.read_text(), flush=True)


if __name__ == "__main__":
    main()
