"""What the flows return and the commands print. Unlike an evaluation, it keeps fixed keys."""

from typing import Self

from pydantic import Field

from thorflow.records.evaluation import Evaluation, Unscored
from thorflow.records.model import KeptEpoch
from thorflow.records.record import Record
from thorflow.records.run import Publication


class ClassScore(Record):
    samples: int
    correct: int


class Scores(Record):
    """A fixed key is null where the workload has no such metric."""

    workload: str
    metrics: dict[str, float]
    top1: float | None
    top5: float | None
    auc: float | None
    loss: float | None
    val_samples: int
    left_out: Unscored | None = None
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    per_class: dict[str, ClassScore]

    @classmethod
    def of(cls, workload: str, evaluation: Evaluation) -> Self:
        metrics = evaluation.metrics
        return cls(
            workload=workload,
            metrics=metrics,
            top1=metrics.get("top1"),
            # Of a table's two classes, the right one is always among the best five.
            top5=metrics.get("top5", 1.0 if "top1" in metrics else None),
            auc=metrics.get("auc"),
            loss=metrics.get("loss"),
            val_samples=evaluation.samples,
            left_out=evaluation.left_out,
            intervals=evaluation.intervals,
            per_class={
                name: ClassScore(
                    samples=group.samples, correct=round(group.metrics["top1"] * group.samples)
                )
                for name, group in evaluation.groups.items()
                if "top1" in group.metrics
            },
        )


class RunSummary(Publication):
    run_id: str
    name: str
    store: str
    steps: int
    train_seconds: float
    workload: str
    num_classes: int
    metrics: dict[str, float]
    top1: float | None
    top5: float | None
    auc: float | None
    val_samples: int
    left_out: Unscored | None = None
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    example_image: str
    kept: KeptEpoch | None = None
    """The epoch whose weights were published, with `train.keep_best`."""
    stopped_at_epoch: int | None = None
    """If `train.patience` ended the training early."""
    unchanged: bool = False
    """Nothing was trained, and all else describes the last finished run."""
