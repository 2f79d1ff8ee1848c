"""A prediction that ranks classes."""

from collections.abc import Sequence

import numpy as np

from thorflow.records.calibration import Calibration
from thorflow.records.model import ModelSpec
from thorflow.workloads.calibration.applying import calibrated, decide
from thorflow.workloads.predictions import Json, Predictions

TOP = 5


class RankedPredictions(Predictions):
    def of_outputs(self, raw: np.ndarray, model: ModelSpec, top: int) -> list[Json]:
        return ranked_predictions(raw, model.classes, top, model.calibration)

    def describe(self, prediction: Json) -> str:
        best, *others = (f"{top['label']} ({top['probability']:.1%})" for top in prediction["top"])
        doubt = "unsure, perhaps " if prediction.get("unsure") else ""
        return f"{prediction[self.place]}: {doubt}{best}, then {', '.join(others[:2])}"


def ranked_predictions(
    logits: np.ndarray, classes: Sequence[str], top: int, calibration: Calibration | None = None
) -> list[Json]:
    """One for each row of raw logits."""
    scores = calibrated(logits, calibration)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    ranked = ranking(scores, decide(logits, calibration), top)
    predictions = []
    for row, indices in zip(probabilities, ranked.tolist(), strict=True):
        ranks = [{"label": classes[index], "probability": float(row[index])} for index in indices]
        predictions.append({**ranks[0], "top": ranks})
    return predictions


def ranking(scores: np.ndarray, labels: np.ndarray, top: int) -> np.ndarray:
    """Each row's label, then its likeliest other classes. Of equals, the earlier comes first."""
    keys = -scores
    keys[np.arange(len(labels)), labels] = -np.inf
    return np.argsort(keys, axis=1, kind="stable")[:, :top]


def label_columns(prediction: Json) -> Json:
    """For a CSV file. `unsure` is there only if a precision was asked for."""
    return {key: prediction[key] for key in ("label", "probability", "unsure") if key in prediction}
