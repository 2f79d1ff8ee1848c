"""prepare_dataset → evaluate_model, for a published model"""

from prefect import flow

from thorflow.cluster.calls import keep_ranks
from thorflow.cluster.plan import plan_cluster
from thorflow.errors import InputError
from thorflow.flows import form
from thorflow.flows.abandoned import watch_over
from thorflow.flows.stages import evaluation_stages
from thorflow.flows.this_run import ThisRun
from thorflow.records.results import Scores
from thorflow.settings import ClusterSettings, Settings
from thorflow.storage.urls import absolute
from thorflow.tasks.attempt import attempting
from thorflow.tasks.credentials import credentials_of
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
) -> Scores:
    """Score a published model on the validation images of a source.

    Args:
        model: NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version.
        data_source: Folder or URL with images in val/CLASS/, test/CLASS/ or CLASS/.
        store: Folder or URL for datasets and models. If empty: thorflow-store.
        device: If empty: `auto`, which is Ascend if present, else GPU, else CPU.
        ranks: Processes that share the images. If empty: one on CPU, else the accelerators.
        credentials: The name of a block, `secret/NAME` or `aws-credentials/NAME`. Never a secret.
    """
    if ranks is not None and not 1 <= ranks <= 4096:
        raise InputError(f"ranks is {ranks}, but it must be from 1 to 4096.")
    send_logs_to_prefect()
    watch_over(ThisRun.read().flow_run)
    store = absolute(store or _DEFAULT_STORE)
    plan = plan_cluster(ClusterSettings(device=device or "auto", ranks=ranks))
    with credentials_of(credentials), attempting(store) as attempt, keep_ranks(attempt.check):
        return evaluation_stages(model, data_source, store, plan)
