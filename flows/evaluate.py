"""prepare_dataset → evaluate_model, for a published model"""

from typing import Literal

from prefect import flow

from thorflow.distributed.jobs import DatasetRef, EvaluateJob, Evaluation
from thorflow.distributed.plan import plan_cluster
from thorflow.errors import InputError
from thorflow.settings import ClusterSettings, Settings
from thorflow.store.registry import resolve_model
from thorflow.store.urls import absolute
from thorflow.tasks.evaluate_model import evaluate_model
from thorflow.tasks.prepare_dataset import prepare_dataset
from thorflow.tasks.stage import send_logs_to_prefect


@flow(persist_result=False)
def evaluate(
    model: str,
    data_source: str,
    store: str = Settings().store,
    device: Literal["auto", "Ascend", "GPU", "CPU"] = "auto",
    ranks: int | None = None,
) -> Evaluation:
    """Score a published model on the validation images of a source.

    Args:
        model: NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version.
        data_source: Folder or URL with images in val/CLASS/, test/CLASS/ or CLASS/.
        store: Folder or URL for datasets and models.
        device: `auto` is Ascend if present, else GPU, else CPU.
        ranks: Processes that share the images. The scores don't depend on it.
    """
    if ranks is not None and not 1 <= ranks <= 4096:
        raise InputError(f"ranks is {ranks}, but it must be from 1 to 4096.")
    send_logs_to_prefect()
    store = absolute(store)
    plan = plan_cluster(ClusterSettings(device=device, ranks=ranks))
    version = resolve_model(model, store)

    data = prepare_dataset(data_source, store, validation_only=True)
    dataset = DatasetRef(store=store, fingerprint=data.fingerprint)
    return evaluate_model(EvaluateJob(model=version.ref, dataset=dataset), plan)
