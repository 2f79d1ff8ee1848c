"""The jobs as a rank sees them, from JSON to JSON. Each imports only what it needs."""

from collections.abc import Callable
from typing import Any

from thorflow.distributed.jobs import EvaluateJob, ExportJob, ImportJob, PredictJob, TrainJob
from thorflow.errors import InputError
from thorflow.storage.folder import Folder

Json = dict[str, Any]


def probe(job: Json) -> Json:
    """Sum 1, 2, … over the ranks, on the device."""
    import mindspore
    from mindspore import communication, ops

    alone = not communication.GlobalComm.INITED
    rank = 0 if alone else communication.get_rank()
    if job.get("store") and not Folder(job["store"]).children():
        raise InputError(
            f"Rank {rank} finds nothing in the store {job['store']}. All nodes must share it: "
            "give a URL, such as s3://BUCKET, or mount it at the same path on each."
        )
    share = mindspore.Tensor([rank], mindspore.float32) + 1
    total = share if alone else ops.AllReduce()(share)
    return {"rank": rank, "sum": total.asnumpy().item()}


def train(job: Json, report: Callable[[Json], None]) -> Json:
    from thorflow.training.train import train

    result = train(TrainJob.model_validate(job), lambda progress: report(progress.model_dump()))
    return result.model_dump()


def evaluate(job: Json) -> Json:
    from thorflow.training.evaluate import evaluate

    return evaluate(EvaluateJob.model_validate(job)).model_dump()


def predict(job: Json) -> Json:
    from thorflow.training.predict import predict

    return predict(PredictJob.model_validate(job)).model_dump()


def import_weights(job: Json) -> int:
    from thorflow.weights.importing import import_weights

    return import_weights(ImportJob.model_validate(job))


def export(job: Json) -> float:
    from thorflow.weights.exporting import export

    return export(ExportJob.model_validate(job))
