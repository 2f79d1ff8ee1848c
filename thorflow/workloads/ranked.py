"""A prediction that ranks classes."""

from collections.abc import Sequence

import numpy as np

from thorflow.errors import DivergedError
from thorflow.workloads.predictions import Json

TOP = 5


def ranked_predictions(logits: np.ndarray, classes: Sequence[str], top: int) -> list[Json]:
    """One for each row of logits. Of equals, the earlier class comes first, as in evaluation."""
    if not np.isfinite(logits).all():
        raise DivergedError("The model's outputs are not finite: its training diverged.")
    odds = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    likeliest = np.argsort(-logits, axis=1, kind="stable")[:, :top]
    predictions = []
    for row, indices in zip(probabilities, likeliest.tolist(), strict=True):
        ranks = [{"label": classes[index], "probability": float(row[index])} for index in indices]
        predictions.append({**ranks[0], "top": ranks})
    return predictions


def describe_ranked(place: str, prediction: Json) -> str:
    best, *others = (f"{top['label']} ({top['probability']:.1%})" for top in prediction["top"])
    return f"{place}: {best}, then {', '.join(others[:2])}"
