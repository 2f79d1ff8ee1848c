"""prepare_dataset → evaluate_model, for a published model"""

from prefect import flow

from thorflow.distributed.jobs import DatasetRef, EvaluateJob, Evaluation
from thorflow.distributed.plan import plan_cluster
from thorflow.errors import InputError
from thorflow.flows import form
from thorflow.report.content import describe_scores
from thorflow.settings import ClusterSettings, Settings
from thorflow.store.registry import resolve_model
from thorflow.store.urls import absolute
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import attempting
from thorflow.tasks.credentials import credentials_of
from thorflow.tasks.evaluate_model import evaluate_model
from thorflow.tasks.prepare_dataset import prepare_dataset
from thorflow.tasks.stage import send_logs_to_prefect

_DEFAULT_STORE = Settings().store


@flow(persist_result=False)
def evaluate(
    model: form.Model,
    data_source: form.ValidationSource,
    store: form.Store = _DEFAULT_STORE,
    device: form.Device = "auto",
    ranks: form.Ranks = None,
    credentials: form.Credentials = None,
) -> Evaluation:
    """Score a published model on the validation images of a source.

    Args:
        model: NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version.
        data_source: Folder or URL with images in val/CLASS/, test/CLASS/ or CLASS/.
        store: Folder or URL for datasets and models.
        device: `auto` is Ascend if present, else GPU, else CPU.
        ranks: Processes that share the images. The scores don't depend on it.
        credentials: The name of a block, `secret/NAME` or `aws-credentials/NAME`. Never a secret.
    """
    if ranks is not None and not 1 <= ranks <= 4096:
        raise InputError(f"ranks is {ranks}, but it must be from 1 to 4096.")
    send_logs_to_prefect()
    store = absolute(store or _DEFAULT_STORE)
    plan = plan_cluster(ClusterSettings(device=device or "auto", ranks=ranks))
    with credentials_of(credentials), attempting(store):
        version = resolve_model(model, store)
        data = prepare_dataset(
            data_source, store, validation_only=True, columns=version.ref.columns
        )
        dataset = DatasetRef(store=store, fingerprint=data.fingerprint)
        scores = evaluate_model(EvaluateJob(model=version.ref, dataset=dataset), plan)
    show_report(describe_scores(str(version), scores))
    return scores
