"""A run's curves, in a bounded number of points however long it is."""

import math
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from thorflow.records.evaluation import Evaluation
from thorflow.storage.bundle import Bundle

FILE = "history.safetensors"
MOST_POINTS = 500
_COLUMNS = ("steps", "finite", "loss", "accuracy", "seconds", "refreshes")
_SCORES = ("top1", "top5", "loss", "auc")


@dataclass(frozen=True)
class History:
    """Each column holds sums over a stretch of steps, but `scores` a row for each validation."""

    columns: dict[str, np.ndarray]

    @classmethod
    def empty(cls, total_steps: int) -> "History":
        sums = {name: np.zeros(min(total_steps, MOST_POINTS)) for name in _COLUMNS}
        return cls(sums | {"scores": np.zeros((0, 1 + len(_SCORES)))})

    @classmethod
    def of(cls, bundle: Bundle | None) -> "History | None":
        if bundle is None or FILE not in bundle.files:
            return None
        stored = safetensors.numpy.load(bundle.read(FILE))
        return cls({name: column.copy() for name, column in stored.items()})

    def encode(self) -> bytes:
        return safetensors.numpy.save(self.columns)

    def add(
        self, share: float, loss: float, accuracy: float, seconds: float, refreshes: int
    ) -> None:
        """One step, which began when `share` of the run was done."""
        point = int(share * len(self.columns["steps"]) + 1e-9)
        scores = (1, loss, accuracy) if math.isfinite(loss) else (0, 0, 0)
        for name, value in zip(_COLUMNS, (1, *scores, seconds, refreshes), strict=True):
            self.columns[name][point] += value

    def add_scores(self, step: int, scores: Evaluation) -> None:
        row = np.array([step, *(getattr(scores, name) for name in _SCORES)], float)
        self.columns["scores"] = np.vstack([self.columns["scores"], row])

    def has_scores(self, step: int) -> bool:
        return step in self.columns["scores"][:, 0]

    def validation_curves(self) -> dict[str, list[tuple[int, float]]]:
        rows = self.columns["scores"].tolist()
        return {
            name: [(int(row[0]), row[place]) for row in rows if math.isfinite(row[place])]
            for place, name in enumerate(_SCORES, 1)
        }

    def curves(self, batch_size: int) -> dict[str, list[tuple[int, float]]]:
        """(step, value) pairs. The loss and the accuracy are those of the training batches."""
        c = self.columns
        with np.errstate(invalid="ignore", divide="ignore"):
            values = {
                "loss": c["loss"] / c["finite"],
                "accuracy": c["accuracy"] / c["finite"],
                "images_per_second": batch_size * c["steps"] / c["seconds"],
                "refreshes": np.cumsum(c["refreshes"]),
            }
        steps = np.cumsum(c["steps"])
        return {
            name: [(int(x), float(y)) for x, y in zip(steps, curve, strict=True) if np.isfinite(y)]
            for name, curve in values.items()
        }
