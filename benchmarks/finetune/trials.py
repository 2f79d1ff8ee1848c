"""One run of either side. Each result is kept as it comes, and is not measured again."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.finetune.sets import CHANGED
from thorflow.cluster import calls
from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names
from thorflow.recipes.candidates import candidate_settings, choose_candidate
from thorflow.recipes.load import load_settings
from thorflow.registry.gate.ancestry import exposure_of_data
from thorflow.registry.label_review import LabelReview
from thorflow.registry.lineage import find_parent
from thorflow.registry.trained import open_trained
from thorflow.storage.folder import Folder
from thorflow.training.jobs import Criterion, DatasetRef, EvaluateJob, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import prepare_for_training, workload_of
from thorflow.workloads.selection import select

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
    """The flow's own jobs. The time is from the prepared data to the scores, compiling included."""
    places = {"data.source": str(source), "store": str(store), "cluster.reuse_graphs": False}
    options = candidate_settings(load_settings(recipe, places, overrides))
    data = prepare_for_training(options[0])
    dataset = DatasetRef(store=str(store), fingerprint=data.fingerprint)
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as run, calls.keep_ranks():
        settings, search = choose_candidate(options, data)
        plan = jobs.plan_run(settings)
        parent = find_parent(settings)
        job = TrainJob(
            settings=settings, dataset=dataset, run_url=run, parent=parent and parent.model
        )
        trained = jobs.train(plan, job, lambda _: None)
        workload = workload_of(settings)
        seen = exposure_of_data(str(store), data.fingerprint, parent, workload.read_samples)
        criterion = Criterion.of(workload.measure_by(settings.promotion.metric).metric)
        test = EvaluateJob.after(settings, trained.model, dataset)
        scores = jobs.evaluate(plan, test.of_run(settings, criterion, select(seen.val, seen)))
        review = LabelReview.of(open_trained(Folder(run)))
    return {
        **{name: round(value, 4) for name, value in scores.metrics.items()},
        "seconds": round(time.perf_counter() - began, 1),
        "train_seconds": round(trained.train_seconds + (search.seconds if search else 0), 1),
        "steps": trained.steps,
        "network": settings.model.name,
        "frozen_stages": settings.train.frozen_stages,
        "search": search
        and [[c.samples, round(c.loss, 3), round(c.score, 3)] for c in search.candidates],
        "check": trained.head_check and trained.head_check.model_dump(),
        "found": review and _share_found(review, PreparedDataset(str(store), data.fingerprint)),
    }


def _share_found(review: LabelReview, dataset: PreparedDataset) -> float | None:
    """Of the labels that `sets.mislabelled` changed, those in the first tenth of the list."""
    names = file_names(dataset, range(len(review.doubts)), "train")
    changed = np.array([Path(name).name.startswith(CHANGED) for name in names])
    first = np.argsort(review.doubts)[::-1][: len(names) // 10]
    return float(changed[first].sum() / changed.sum()) if changed.any() else None


def peers(python: str, source: Path, options: Json) -> Json:
    script = Path(__file__).with_name("peers.py")
    command = [python, "-P", str(script), str(source), json.dumps(options)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
