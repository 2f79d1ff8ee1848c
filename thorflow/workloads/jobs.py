"""The typed jobs that the flow's process can give to a cluster."""

from collections.abc import Callable
from typing import Any

from thorflow.cluster.calls import call
from thorflow.cluster.out_of_memory import advising
from thorflow.cluster.plan import ClusterPlan, plan_cluster
from thorflow.records.evaluation import Evaluation
from thorflow.records.run import TrainResult
from thorflow.records.transfer import Search
from thorflow.settings import Section, Settings
from thorflow.settings.stored import functions_of
from thorflow.storage.user_source import sources_of
from thorflow.training.jobs import (
    DryRunJob,
    EvaluateJob,
    ExportJob,
    GateEvaluation,
    PredictJob,
    Progress,
    SearchJob,
    TrainJob,
)
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.predictions import Json

ONE_CPU = ClusterPlan(device="CPU", ranks=1)
_SCORING_REMEDY = (
    "Free some memory, or start fewer ranks on a machine (cluster.ranks). A smaller model, or one "
    "that is trained with a lower data.preprocessing.size, needs less."
)


def plan_run(settings: Settings) -> ClusterPlan:
    cluster = settings.cluster
    precision = settings.train.precision
    if settings.exchange.scale_up:
        settings = settings.for_ranks(plan_cluster(cluster).ranks)
    if not workload_of(settings).uses_tuned_kernels:
        cluster = cluster.model_copy(update={"kernels": "standard"})
    # A batch size that is yet to be chosen will suit the ranks.
    batch_size = None if "train.batch_size" in settings.automatic else settings.train.batch_size
    plan = plan_cluster(cluster, batch_size, precision)
    return plan.model_copy(update={"store": settings.store}) if plan.nodes.count else plan


def train(plan: ClusterPlan, job: TrainJob, report: Callable[[Progress], None]) -> TrainResult:
    with advising(workload_of(job.settings).memory_remedy(job.settings, plan.ranks)):
        result = _run(plan, "train", job, lambda sent: report(Progress.model_validate(sent)))
    return TrainResult.model_validate(result)


def evaluate_samples(plan: ClusterPlan, job: EvaluateJob) -> GateEvaluation:
    with advising(_SCORING_REMEDY):
        return GateEvaluation.model_validate(_run(plan, "evaluate_samples", job))


def evaluate(plan: ClusterPlan, job: EvaluateJob) -> Evaluation:
    return evaluate_samples(plan, job).scores


def predict(plan: ClusterPlan, job: PredictJob) -> list[Json]:
    if job.model.graph:
        plan = plan.model_copy(update={"standard_operators": True})
    with advising(_SCORING_REMEDY):
        return _run(plan, "predict", job)


def export(job: ExportJob) -> float:
    with advising("Free some memory, or lower --batch-size."):
        return _run(ONE_CPU, "export", job)


def dry_run(settings: Settings) -> None:
    """Raises what training would, as far as that shows without data."""
    plan = ONE_CPU.model_copy(update={"standard_operators": True})
    if functions_of(settings):  # The user's code may need the device, and each node must have it.
        plan = _fewest_ranks(settings)
    _run(plan, "dry_run", DryRunJob(settings=settings, sources=sources_of(settings)))


def search(job: SearchJob) -> Search:
    with advising(_SCORING_REMEDY):
        return Search.model_validate(_run(_fewest_ranks(job.entrants[0].settings), "search", job))


def _fewest_ranks(settings: Settings) -> ClusterPlan:
    plan = plan_run(settings)
    return plan if plan.nodes.count else plan.model_copy(update={"ranks": 1, "rank_table": None})


def _run(
    plan: ClusterPlan, name: str, job: Section, report: Callable[[Any], None] | None = None
) -> Any:
    return call(plan, f"thorflow.workloads.on_ranks:{name}_json", job.model_dump(), report)[0]
