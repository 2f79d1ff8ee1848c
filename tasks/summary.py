"""What the training flow returns."""

from thorflow.errors import CorruptError
from thorflow.records.evaluation import Evaluation
from thorflow.records.preparation import Preparation
from thorflow.records.run import Publication, TrainResult
from thorflow.registry.runs import Run
from thorflow.storage.formats import Result


class RunSummary(Publication):
    run_id: str
    name: str
    store: str
    steps: int
    train_seconds: float
    top1: float
    top5: float
    val_samples: int
    auc: float | None = None
    example_image: str
    unchanged: bool = False
    """Nothing was trained, and all else describes the last finished run."""


def summarize(run: Run) -> RunSummary:
    def result(stage: str, result_type: type[Result]) -> Result:
        if (recorded := run.result(stage, result_type)) is None:
            raise CorruptError(f"{run.folder.url} has lost the record of its {stage} stage.")
        return recorded

    return RunSummary(
        run_id=run.id,
        name=run.name,
        store=run.store,
        example_image=result("prepare", Preparation).example_image,
        **result("train", TrainResult).model_dump(include={"steps", "train_seconds"}),
        **result("evaluate", Evaluation).model_dump(include={"top1", "top5", "auc", "val_samples"}),
        **result("publish", Publication).model_dump(),
    )
