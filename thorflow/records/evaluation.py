"""A model's scores on a validation split, by the names that its workload declares."""

from thorflow.records.record import Record


class Group(Record):
    samples: int
    metrics: dict[str, float]


class Evaluation(Record):
    metrics: dict[str, float]
    samples: int
    groups: dict[str, Group]
    """The same for each class, if the workload has classes."""
