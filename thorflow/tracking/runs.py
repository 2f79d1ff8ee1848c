"""Logs a finished run to MLflow. It reads the run's summary from standard input."""

import json
import os
import sys
import time

import mlflow
from mlflow.entities import Metric

from thorflow.records.results import RunSummary
from thorflow.registry.curves import Curves
from thorflow.registry.runs import Run
from thorflow.registry.trained import open_trained
from thorflow.registry.versions import ModelVersion, using_model
from thorflow.report.files import PAGE
from thorflow.settings.stored import values_by_key
from thorflow.storage.bundle import MANIFEST
from thorflow.storage.document import digest
from thorflow.storage.scratch import scratch_folder
from thorflow.tracking import pyfunc

_LONGEST_VALUE = 6000


def log_run(summary: RunSummary) -> str:
    """Returns MLflow's id for it. A run that is logged whole is not logged again."""
    if not {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"} & os.environ.keys():
        mlflow.set_experiment(summary.name)
    identity = digest([summary.run_id, summary.weights_url])
    whole = f"tags.`thorflow.id` = '{identity}' and attributes.status = 'FINISHED'"
    if earlier := mlflow.search_runs(filter_string=whole, output_format="list"):
        return earlier[0].info.run_id
    tags = {
        "thorflow.id": identity,
        "thorflow.run_id": summary.run_id,
        "thorflow.outcome": summary.outcome,
        "thorflow.reason": summary.promotion_reason,
        "thorflow.model_url": summary.model_url,
    }
    with (
        using_model(summary.model_url, summary.store) as version,
        mlflow.start_run(run_name=str(version), tags=tags) as run,
    ):
        settings = values_by_key(version.record.settings or {})
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
        mlflow.log_params({key: text[:_LONGEST_VALUE] for key, text in texts.items()})
        _log_curves(run.info.run_id, summary, settings["train.batch_size"])
        mlflow.log_metrics(summary.metrics, step=summary.steps)
        _log_files(version)
    return run.info.run_id


def _log_curves(run_id: str, summary: RunSummary, batch_size: int) -> None:
    if curves := Curves.of(open_trained(Run(summary.store, summary.name, summary.run_id).folder)):
        now = int(1000 * time.time())
        points = [Metric(tag, value, now, step) for step, tag, value in curves.points(batch_size)]
        mlflow.MlflowClient().log_batch(run_id, metrics=points)


def _log_files(version: ModelVersion) -> None:
    folder = version.bundle.folder
    with scratch_folder() as scratch:
        if page := folder.read(PAGE):
            (scratch / PAGE).write_bytes(page)
            mlflow.log_artifact(str(scratch / PAGE))
        (copy := scratch / "version").mkdir()
        (copy / MANIFEST).write_bytes(folder.read(MANIFEST) or b"")
        for name in version.bundle.files:
            stored_as = version.bundle.url(name).rpartition("/")[2]
            (copy / stored_as).write_bytes(version.bundle.read(name))
        # By a module, so that nothing is pickled. Thorflow itself is on no package index.
        mlflow.pyfunc.log_model(
            name="model", loader_module=pyfunc.__name__, data_path=str(copy), pip_requirements=[]
        )


if __name__ == "__main__":
    print(log_run(RunSummary.model_validate_json(sys.stdin.read())))
