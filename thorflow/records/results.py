"""What the flows return and the commands print."""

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
    workload: str
    metrics: dict[str, float]
    val_samples: int
    left_out: Unscored | None = None
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    per_class: dict[str, ClassScore]

    @classmethod
    def of(cls, workload: str, evaluation: Evaluation) -> Self:
        return cls(
            workload=workload,
            metrics=evaluation.metrics,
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


class Quantization(Record):
    """Each pair has float32's value, and then int8's."""

    metric: str
    samples: int
    scores: tuple[float, float]
    images_per_second: tuple[float, float]
    bytes: tuple[int, int]
