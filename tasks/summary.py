"""What the training flow returns."""

from prefect.client.schemas.objects import State
from prefect.states import Completed

from thorflow.errors import CorruptError
from thorflow.records.evaluation import Evaluation
from thorflow.records.preparation import Preparation
from thorflow.records.results import RunSummary, Scores
from thorflow.records.run import Publication, TrainResult
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry
from thorflow.report.templates import unticked
from thorflow.storage.formats import Result
from thorflow.workloads.catalog import measure_of

STATE_NAMES = {"promoted": "Promoted", "refused": "Refused", "too_close": "TooCloseToCall"}
_OUTCOMES = {
    "promoted": "was promoted",
    "refused": "was refused",
    "too_close": "is too close to call",
}


def summarize(run: Run) -> RunSummary:
    def result(stage: str, result_type: type[Result]) -> Result:
        if (recorded := run.result(stage, result_type)) is None:
            raise CorruptError(f"{run.folder.url} has lost the record of its {stage} stage.")
        return recorded

    trained = result("train", TrainResult)
    scores = Scores.of(trained.model.workload, result("evaluate", Evaluation))
    return RunSummary(
        run_id=run.id,
        name=run.name,
        store=run.store,
        example_image=result("prepare", Preparation).example_image,
        steps=trained.steps,
        train_seconds=trained.train_seconds,
        kept=trained.kept,
        stopped_at_epoch=trained.stopped_at_epoch,
        num_classes=len(trained.model.classes),
        **scores.model_dump(exclude={"per_class"}),
        **result("publish", Publication).model_dump(),
    )


def final_state(summary: RunSummary) -> State[RunSummary]:
    """All are of the type Completed: a refusal is the gate at work, and no fault of the run."""
    record = Registry(summary.store, summary.name).find_if_readable(summary.version)
    measure = measure_of(summary.workload, [record.record] if record else [])
    score = "no score"
    if measure and (value := summary.metrics.get(measure.metric.name)) is not None:
        score = f"{measure.metric.title} {measure.metric.show(value)}"
    message = (
        f"{summary.name}@{summary.version} {_OUTCOMES[summary.outcome]}, with {score}. "
        + unticked(summary.promotion_reason)
    )
    return Completed(name=STATE_NAMES[summary.outcome], message=message, data=summary)
