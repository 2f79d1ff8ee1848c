"""One training run and its accuracy, through the same jobs as the flow's."""

import tempfile
from collections.abc import Mapping
from typing import Any

from thorflow.cluster import calls
from thorflow.cluster.plan import ClusterPlan
from thorflow.recipes.load import load_settings
from thorflow.records.model import ModelRef
from thorflow.registry.checkpoints import STATE
from thorflow.storage.folder import Folder
from thorflow.storage.formats import CHECKPOINT
from thorflow.training.jobs import DatasetRef, EvaluateJob, TrainJob
from thorflow.workloads import jobs

Json = dict[str, Any]
NEVER = 10**9


def run_trial(
    recipe: str | None,
    overrides: Mapping[str, Any],
    dataset: DatasetRef,
    *,
    curve: bool = False,
) -> Json:
    """With `curve`, the checkpoints are evaluated too, after training."""
    kept = {"checkpoint.keep": NEVER} if curve else {}
    settings = load_settings(recipe, overrides, kept, {"cluster.reuse_graphs": False})
    plan = ClusterPlan(device="CPU", ranks=1)
    with tempfile.TemporaryDirectory() as run, calls.keep_ranks():

        def top1(model: ModelRef) -> float:
            return jobs.evaluate(plan, EvaluateJob(model=model, dataset=dataset)).metrics["top1"]

        job = TrainJob(settings=settings, dataset=dataset, run_url=run)
        result = jobs.train(plan, job, lambda _: None)
        snapshots = _snapshots(Folder(run) / "checkpoints", result.model) if curve else []
        points = [(seconds, top1(model)) for seconds, model in snapshots]
        points.append((result.train_seconds, top1(result.model)))
    return {
        "top1": points[-1][1],
        "seconds": result.train_seconds,
        "waiting_seconds": result.waiting_seconds,
        "steps": result.steps,
        "curve": points,
    }


def _snapshots(checkpoints: Folder, final: ModelRef) -> list[tuple[float, ModelRef]]:
    snapshots = []
    for step in sorted(checkpoints.children()):
        if bundle := CHECKPOINT.open(checkpoints / step):
            weights = {"weights_url": bundle.url(STATE), "weights_sha256": bundle.sha256(STATE)}
            snapshots.append((bundle.meta.train_seconds, final.model_copy(update=weights)))
    return snapshots
