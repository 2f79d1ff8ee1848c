"""`thorflow predict`."""

from thorflow.cli.parameters import Device
from thorflow.cli.summaries import Result
from thorflow.cluster.plan import plan_cluster
from thorflow.registry.versions import ModelVersion, using_model
from thorflow.settings import ClusterSettings
from thorflow.storage.urls import absolute
from thorflow.training.jobs import PredictJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import workload_named


def predict(model: str, urls: list[str], store: str, device: Device) -> Result:
    with using_model(model, store) as version:
        return _predict(version, urls, device)


def _predict(version: ModelVersion, urls: list[str], device: Device) -> Result:
    workload = workload_named(version.record.workload)
    inputs = workload.predictions.inputs(version.ref, urls)
    job = PredictJob(model=version.ref, inputs=tuple(map(absolute, urls)))
    plan = plan_cluster(ClusterSettings(device=device, ranks=1))
    answers = jobs.predict(plan, job)
    predictions = [place | answer for place, answer in zip(inputs.places, answers, strict=True)]
    result = {"model": str(version), "workload": workload.name, "predictions": predictions}
    return result | inputs.notes
