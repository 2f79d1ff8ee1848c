"""A model's scores on a validation split, by the names that its workload declares."""

from typing import Any

from pydantic import Field

from thorflow.records.record import Record


class Group(Record):
    samples: int
    metrics: dict[str, float]


class MixUp(Record):
    truth: str
    predicted: str
    samples: int


class Confusion(Record):
    """Its size is bounded: of many classes it has only the most confused."""

    classes: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]
    """A row for each true class, and a column for each answer."""
    elsewhere: tuple[int, ...]
    """For each row, the answers that have no column."""
    mix_ups: tuple[MixUp, ...]
    """The commonest, among all classes."""


class Mistake(Record):
    position: int
    """In the validation split."""
    truth: str
    predicted: str
    probability: float


class Evaluation(Record):
    metrics: dict[str, float]
    samples: int
    groups: dict[str, Group]
    """The same for each class, if the workload has classes."""
    confusion: Confusion | None = None
    mistakes: tuple[Mistake, ...] = ()
    """The most confident ones."""
    details: dict[str, Any] = Field(default_factory=dict)
    """Whatever else its workload shows in a report, as JSON values of a bounded size."""
