"""Wide&Deep on the census data: its AUC through the flow, and a step's time as the tables grow."""

import argparse
import json
import resource
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

from thorflow.cluster.launch import call_on_ranks
from thorflow.data.dataset import PreparedDataset
from thorflow.data.order import SampleOrder
from thorflow.data.targets.target import Watcher
from thorflow.optim.schedules import RunLength
from thorflow.recipes.load import load_settings
from thorflow.settings import DataSettings
from thorflow.workloads.tabular.workload import Tabular

ROWS, ROUNDS, STEPS = (200_000, 2_000_000), 9, 10


def step_times(job: dict[str, Any]) -> dict[str, float]:
    """In a rank. The two sizes take turns."""
    from thorflow.training.feeding import as_tensors
    from thorflow.workloads.tabular.training import Rows

    dataset, runs = PreparedDataset(job["store"], job["fingerprint"]), {}
    for rows in ROWS:
        settings = load_settings(
            "wide-deep", {"model.wide_deep": {"rows": rows, "tables": job["place"]}}
        )
        work, count = Rows(settings, dataset), ROUNDS * STEPS
        order = SampleOrder(work.samples, settings.train.batch_size, 1)
        runs[rows] = (
            work.build(RunLength(count, count)),
            list(as_tensors(work.batches(order, range(count)))),
        )
    seconds: dict[int, list[float]] = {rows: [] for rows in ROWS}
    for _ in range(ROUNDS):
        for rows, (step, batches) in runs.items():
            began = time.perf_counter()
            for _ in range(STEPS):
                step(*batches.pop())
            seconds[rows].append((time.perf_counter() - began) / STEPS)
    small, large = (statistics.median(seconds[rows]) for rows in ROWS)
    return {"small": small, "large": large, "ratio": large / small}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wide_deep", description=__doc__)
    parser.add_argument("census", type=Path, help="a folder with its train and test files")
    parser.add_argument("--prepare-only", action="store_true", help="takes any table")
    arguments = parser.parse_args()
    source = str(arguments.census.resolve())
    with tempfile.TemporaryDirectory() as store:
        began = time.process_time()
        data = Tabular().prepare(source, store, DataSettings(), Watcher())
        seconds = time.process_time() - began
        mebibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        rows = data.train_samples + data.val_samples
        print(f"Prepared {rows:,} rows in {seconds:.1f} s of one core and {mebibytes} MiB")
        if arguments.prepare_only:
            return
        job = {"store": store, "fingerprint": data.fingerprint}
        for place, ranks in (("device", 1), ("host", 1), ("split", 2)):
            times = call_on_ranks("benchmarks.wide_deep:step_times", job | {"place": place}, ranks)
            print(place, ranks, times[0], flush=True)
        for ranks in (1, 2):
            changes = [f"data.source={source}", f"store={store}", f"cluster.ranks={ranks}"]
            command = [
                Path(sysconfig.get_path("scripts"), "thorflow"),
                "run",
                "wide-deep",
                "--json",
            ]
            output = subprocess.check_output([*command, *(f"--set={each}" for each in changes)])
            print(f"AUC on {ranks} rank(s): {json.loads(output)['metrics']['auc']:.4f}", flush=True)


if __name__ == "__main__":
    main()
