"""The typed jobs that the flow's process can give to a cluster."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from thorflow.distributed.jobs import (
    EvaluateJob,
    ExportJob,
    ImportJob,
    Predictions,
    PredictJob,
    Progress,
    TrainJob,
)
from thorflow.distributed.launch import Ranks
from thorflow.distributed.out_of_memory import SCORING_REMEDY, advising, training_remedy
from thorflow.distributed.plan import ClusterPlan
from thorflow.errors import RankError
from thorflow.records.evaluation import Evaluation
from thorflow.records.run import TrainResult

_ONE_CPU = ClusterPlan(device="CPU", ranks=1)
_kept: ContextVar[Callable[[ClusterPlan], Ranks] | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def keep_ranks(check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Let the jobs inside share their ranks, which take ten seconds to start and connect.

    `check` is called while they work, and stops them by raising.
    """
    kept: dict[str, Ranks] = {}
    token = _kept.set(
        lambda plan: kept.setdefault(plan.model_dump_json(), Ranks(plan, check=check))
    )
    try:
        yield
    finally:
        _kept.reset(token)
        for ranks in kept.values():
            ranks.close()


def probe(plan: ClusterPlan) -> int:
    """Prove with an all-reduce that the ranks start and can talk. Returns their number."""
    with advising("Free some memory, or start fewer ranks on a machine (cluster.ranks)."):
        answers = _run(plan, "probe", {"store": plan.store})
    expected = sum(range(1, len(answers) + 1))
    if answers != [{"rank": rank, "sum": expected} for rank in range(len(answers))]:
        raise RankError(f"An all-reduce should have given {expected} on each rank: {answers}.")
    return len(answers)


def train(plan: ClusterPlan, job: TrainJob, report: Callable[[Progress], None]) -> TrainResult:
    with advising(training_remedy(job.settings, plan.ranks)):
        results = _run(
            plan,
            "train",
            job.model_dump(),
            report=lambda progress: report(Progress.model_validate(progress)),
        )
    return TrainResult.model_validate(results[0])


def evaluate(plan: ClusterPlan, job: EvaluateJob) -> Evaluation:
    with advising(SCORING_REMEDY):
        return Evaluation.model_validate(_run(plan, "evaluate", job.model_dump())[0])


def predict(plan: ClusterPlan, job: PredictJob) -> Predictions:
    with advising(SCORING_REMEDY):
        return Predictions.model_validate(_run(plan, "predict", job.model_dump())[0])


def import_weights(job: ImportJob) -> int:
    return _run(_ONE_CPU, "import_weights", job.model_dump())[0]


def export(job: ExportJob) -> float:
    with advising("Free some memory, or lower --batch-size."):
        return _run(_ONE_CPU, "export", job.model_dump())[0]


def _run(
    plan: ClusterPlan, work: str, job: dict[str, Any], report: Callable[[Any], None] | None = None
) -> list[Any]:
    return call(plan, f"thorflow.distributed.work:{work}", job, report)


def call(
    plan: ClusterPlan, function: str, job: Any, report: Callable[[Any], None] | None = None
) -> list[Any]:
    """By name, because importing it would load MindSpore here."""
    if (kept := _kept.get()) is not None:
        return kept(plan).call(function, job, report)
    with contextlib.closing(Ranks(plan)) as ranks:
        return ranks.call(function, job, report)
