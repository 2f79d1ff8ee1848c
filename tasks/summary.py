"""What the training flow returns."""

from thorflow.errors import CorruptError
from thorflow.records.evaluation import Evaluation
from thorflow.records.preparation import Preparation
from thorflow.records.results import RunSummary, Scores
from thorflow.records.run import Publication, TrainResult
from thorflow.registry.runs import Run
from thorflow.storage.formats import Result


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
