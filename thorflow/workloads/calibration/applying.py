"""From a network's raw logits to probabilities and labels. Evaluation and prediction share this."""

import numpy as np

from thorflow.records.calibration import Calibration


def calibrated(logits: np.ndarray, calibration: Calibration | None) -> np.ndarray:
    logits = logits.astype(np.float64)
    if calibration is None:
        return logits
    return calibration.scale * logits + np.array(calibration.offsets)


def decide(logits: np.ndarray, calibration: Calibration | None) -> np.ndarray:
    """Each row's label. Of equals, it is the earlier class."""
    if calibration is None:
        return logits.argmax(axis=1)
    # Summed first, so that offsets which cancel leave a tie a tie.
    offsets = np.add(calibration.offsets, calibration.decision_offsets)
    return (calibration.scale * logits.astype(np.float64) + offsets).argmax(axis=1)


def two_logits(second: np.ndarray) -> np.ndarray:
    """For a network that gives only the log-odds of the second class."""
    return np.stack([np.zeros_like(second), second], axis=1)
