"""One run of either side. Each result is kept as it comes, and is not measured again."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from thorflow.cluster import calls
from thorflow.recipes.automatic import settle_for_data, settle_network
from thorflow.recipes.load import load_settings
from thorflow.registry.lineage import find_parent
from thorflow.training.jobs import DatasetRef, EvaluateJob, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import prepare_for_training

Json = dict[str, Any]


def kept(results: Path, key: Json, measure: Callable[[], Json]) -> Json:
    lines = results.read_text().splitlines() if results.exists() else []
    for row in map(json.loads, lines):
        if row["trial"] == key:
            return row["result"]
    result = measure()
    line = json.dumps({"trial": key, "result": result})
    print(line, flush=True)
    with results.open("a") as file:
        file.write(line + "\n")
    return result


def ours(source: Path, store: Path, overrides: Json, recipe: str = "finetune") -> Json:
    """The flow's own jobs. The time includes compiling, as on a first night."""
    places = {"data.source": str(source), "store": str(store), "cluster.reuse_graphs": False}
    settings = settle_network(load_settings(recipe, places, overrides))
    dataset = DatasetRef(store=str(store), fingerprint=prepare_for_training(settings).fingerprint)
    settings = settle_for_data(settings, dataset.fingerprint)
    plan, parent = jobs.plan_run(settings), find_parent(settings)
    assert parent is not None
    with tempfile.TemporaryDirectory() as run, calls.keep_ranks():
        job = TrainJob(settings=settings, dataset=dataset, run_url=run, parent=parent.model)
        trained = jobs.train(plan, job, lambda _: None)
        scores = jobs.evaluate(plan, EvaluateJob(model=trained.model, dataset=dataset))
    return {
        "steps": trained.steps,
        **{name: round(value, 4) for name, value in scores.metrics.items()},
        "seconds": round(trained.train_seconds, 1),
    }


def timm(python: str, source: Path, options: Json) -> Json:
    script = Path(__file__).with_name("timm_side.py")
    command = [python, "-P", str(script), str(source), json.dumps(options)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
