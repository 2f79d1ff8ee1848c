"""`thorflow predict`."""

from argparse import Namespace

from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.cluster.plan import plan_cluster
from thorflow.registry.versions import ModelVersion, using_model
from thorflow.settings import ClusterSettings
from thorflow.storage.urls import absolute
from thorflow.training.jobs import PredictJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import workload_named


def predict(arguments: Namespace, terminal: Terminal) -> Result:
    with using_model(arguments.model, arguments.store) as version:
        return _predict(version, arguments)


def _predict(version: ModelVersion, arguments: Namespace) -> Result:
    workload = workload_named(version.record.workload)
    inputs = workload.prediction_inputs(version.ref, arguments.images)
    job = PredictJob(model=version.ref, inputs=tuple(map(absolute, arguments.images)))
    plan = plan_cluster(ClusterSettings(device=arguments.device, ranks=1))
    answers = jobs.predict(plan, job)
    predictions = [place | answer for place, answer in zip(inputs.places, answers, strict=True)]
    result = {"model": str(version), "workload": workload.name, "predictions": predictions}
    return result | inputs.notes
