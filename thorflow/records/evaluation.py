"""A model's scores on a validation split."""

from thorflow.records.record import Record


class ClassScore(Record):
    samples: int
    correct: int


class Evaluation(Record):
    top1: float
    top5: float
    loss: float
    val_samples: int
    per_class: dict[str, ClassScore]
    auc: float | None = None
    """Of a model that reads tables. The gate then goes by it."""
