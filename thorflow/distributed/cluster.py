"""The typed jobs that the flow's process can give to a cluster."""

from collections.abc import Callable

from thorflow.distributed.jobs import (
    EvaluateJob,
    Evaluation,
    Predictions,
    PredictJob,
    Progress,
    TrainJob,
    TrainResult,
)
from thorflow.distributed.launch import launch
from thorflow.distributed.plan import ClusterPlan
from thorflow.errors import RankError

# By name, because importing them would load MindSpore here.
_WORK = "thorflow.distributed.work"


def probe(plan: ClusterPlan) -> None:
    """Prove with an all-reduce that the ranks start and can talk."""
    answers = launch(plan, f"{_WORK}:probe", {"ranks": plan.ranks})
    expected = sum(range(1, plan.ranks + 1))
    if answers != [{"rank": rank, "sum": expected} for rank in range(plan.ranks)]:
        raise RankError(f"An all-reduce should have given {expected} on each rank: {answers}.")


def train(plan: ClusterPlan, job: TrainJob, report: Callable[[Progress], None]) -> TrainResult:
    results = launch(
        plan,
        f"{_WORK}:train",
        job.model_dump(),
        report=lambda progress: report(Progress.model_validate(progress)),
    )
    return TrainResult.model_validate(results[0])


def evaluate(plan: ClusterPlan, job: EvaluateJob) -> Evaluation:
    return Evaluation.model_validate(launch(plan, f"{_WORK}:evaluate", job.model_dump())[0])


def predict(plan: ClusterPlan, job: PredictJob) -> Predictions:
    return Predictions.model_validate(launch(plan, f"{_WORK}:predict", job.model_dump())[0])
