"""prepare_dataset → evaluate_model, for a published model"""

import posixpath
import re

from prefect import flow

from thorflow.cluster.calls import keep_ranks
from thorflow.cluster.plan import ClusterPlan, plan_cluster
from thorflow.errors import InputError
from thorflow.flows import form
from thorflow.flows.abandoned import watch_over
from thorflow.flows.this_run import ThisRun
from thorflow.records.results import Scores
from thorflow.registry.versions import using_model
from thorflow.report.content import describe_scores
from thorflow.settings import ClusterSettings, Settings
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.storage.urls import absolute
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import attempting
from thorflow.tasks.credentials import credentials_of
from thorflow.tasks.evaluate_model import evaluate_model
from thorflow.tasks.prepare_dataset import prepare_dataset
from thorflow.tasks.stage import send_logs_to_prefect
from thorflow.training.jobs import DatasetRef, EvaluateJob
from thorflow.workloads.catalog import workload_named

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
        device: If empty: auto, which is Ascend if present, else GPU, else CPU.
        ranks: Processes that share the images. If empty: one on CPU, else the accelerators.
        credentials: The name of a block, secret/NAME or aws-credentials/NAME. Never a secret.
    """
    if ranks is not None and not 1 <= ranks <= 4096:
        raise InputError(f"ranks is {ranks}, but it must be from 1 to 4096.")
    send_logs_to_prefect()
    model, data_source = form.typed(model), form.typed(data_source)
    this = ThisRun.read()
    watch_over(this.flow_run)
    this.name_after(posixpath.basename(re.sub(r"/versions/(\d+).*", r"@\1", model)))
    store = absolute(form.typed(store) or _DEFAULT_STORE)
    plan = plan_cluster(ClusterSettings(device=device or "auto", ranks=ranks))
    with credentials_of(credentials), attempting(store) as attempt, keep_ranks(attempt.check):
        return _stages(model, data_source, store, plan)


def _stages(model: str, source: str, store: str, plan: ClusterPlan) -> Scores:
    with using_model(model, store) as version, using(Folder(store), datasets=True):
        if version.ref.graph:
            plan = plan.model_copy(update={"standard_operators": True})
        data = prepare_dataset(source, store, version.ref)
        dataset = DatasetRef(store=store, fingerprint=data.fingerprint)
        scores = evaluate_model(EvaluateJob(model=version.ref, dataset=dataset), plan, source)
    workload = workload_named(version.record.workload)
    show_report(describe_scores(workload, str(version), scores, source))
    return Scores.of(workload.name, scores)
