"""How a classifier's raw logits become true probabilities, and those a class."""

from thorflow.records.record import Record


class ConfidenceLevel(Record):
    """Counts of the validation samples whose label had at least this probability."""

    threshold: float
    samples: int
    correct: int
    groups: int


class Calibration(Record):
    """The probabilities are the softmax of the calibrated logits, `scale * logits + offsets`.

    The label is the class with the largest sum of calibrated logit and decision offset.
    """

    scale: float
    offsets: tuple[float, ...]
    decision_offsets: tuple[float, ...]
    levels: tuple[ConfidenceLevel, ...] = ()
    """By rising threshold. The first counts all samples."""
    half_width: float | None = None
    """For a number: that of the interval around a calibrated output."""
