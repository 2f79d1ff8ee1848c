"""How well the probabilities of a model's labels match how often those labels are right."""

from collections.abc import Sequence

import numpy as np

from thorflow.records.evaluation import ReliabilityBin

BINS = 10


def reliability_bins(
    confidence: np.ndarray, right: np.ndarray, bins: int = BINS
) -> list[ReliabilityBin]:
    """Of equal width. The empty ones are left out."""
    places = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], confidence)
    members = (places == place for place in np.unique(places))
    return [
        ReliabilityBin(
            samples=int(at.sum()), confidence=confidence[at].mean(), accuracy=right[at].mean()
        )
        for at in members
    ]


def calibration_error(bins: Sequence[ReliabilityBin]) -> float:
    """The expected calibration error (Naeini et al., 2015)."""
    gaps = [abs(each.accuracy - each.confidence) for each in bins]
    return float(np.average(gaps, weights=[each.samples for each in bins]))
