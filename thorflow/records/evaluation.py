"""A model's scores on a validation split, by the names that its workload declares."""

from typing import Any

from pydantic import Field

from thorflow.records.calibration import Calibration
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


class ReliabilityBin(Record):
    """Samples whose labels were given with about the same probability."""

    samples: int
    confidence: float
    accuracy: float


class Unscored(Record):
    """The validation samples that were left out of a score."""

    seen: int | None
    """The model or an ancestor was trained on them, a copy or their group. None if unknown."""
    repeated: int

    @property
    def total(self) -> int:
        return (self.seen or 0) + self.repeated


class Evaluation(Record):
    metrics: dict[str, float]
    samples: int
    """Those that were scored."""
    left_out: Unscored | None = None
    """None in an evaluation from before any were left out."""
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """95% confidence intervals of the shares, which allow for groups of samples."""
    groups: dict[str, Group]
    """The same for each class, if the workload has classes."""
    confusion: Confusion | None = None
    mistakes: tuple[Mistake, ...] = ()
    """The most confident ones."""
    reliability: tuple[ReliabilityBin, ...] = ()
    calibration: Calibration | None = None
    """The one that a run has fitted, and publishes with its model."""
    fold_calibrations: tuple[Calibration, ...] = ()
    """Each was fitted without one fold of the samples, and gave that fold's probabilities."""
    details: dict[str, Any] = Field(default_factory=dict)
    """Whatever else its workload shows in a report, as JSON values of a bounded size."""


NOTHING_SCORED = Evaluation(metrics={}, samples=0, groups={})
