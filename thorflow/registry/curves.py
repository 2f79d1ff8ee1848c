"""A run's curves, in a bounded number of points however long it is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from thorflow.storage.bundle import Bundle

FILE = "history.safetensors"
MOST_POINTS = 500
OWN_CURVES = ("loss", "images_per_second", "refreshes")
"""Every run has these, so a step's other scalars need other names."""
_COLUMNS = ("steps", "finite", "loss", "seconds", "refreshes")
_SCALAR = "scalar."
_SCORE = "score."
_SCORES_IN_VERSION_1 = ("top1", "top5", "loss", "auc")


class Point(NamedTuple):
    step: int
    tag: str
    """Its curve's name in TensorBoard."""
    value: float


@dataclass(frozen=True)
class Curves:
    """Each column holds sums over a stretch of steps, but a score's has rows of (step, value)."""

    columns: dict[str, np.ndarray]

    @classmethod
    def empty(cls, total_steps: int) -> "Curves":
        return cls({name: np.zeros(min(total_steps, MOST_POINTS)) for name in _COLUMNS})

    @classmethod
    def of(cls, bundle: Bundle | None) -> "Curves | None":
        if bundle is None or FILE not in bundle.files:
            return None
        stored = safetensors.numpy.load(bundle.read(FILE))
        history = cls({name: column.copy() for name, column in stored.items() if name != "scores"})
        for step, *values in stored["scores"].tolist() if "scores" in stored else ():
            named = zip(_SCORES_IN_VERSION_1, values, strict=True)
            history.add_scores(step, {name: v for name, v in named if math.isfinite(v)})
        return history

    def encode(self) -> bytes:
        return safetensors.numpy.save(self.columns)

    def add(
        self,
        share: float,
        loss: float,
        accuracy: float | None,
        seconds: float,
        refreshes: int,
        scalars: Mapping[str, float] | None = None,
    ) -> None:
        """One step, which began when `share` of the run was done."""
        values = {"steps": 1, "seconds": seconds, "refreshes": refreshes}
        if math.isfinite(loss):
            values |= {"finite": 1, "loss": loss}
            values |= {_SCALAR + name: value for name, value in (scalars or {}).items()}
            if accuracy is not None:
                values["accuracy"] = accuracy
        points = len(self.columns["steps"])
        point = int(share * points + 1e-9)
        for name, value in values.items():
            if name not in self.columns:
                self.columns[name] = np.zeros(points)
            self.columns[name][point] += value

    def add_scores(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            earlier = self.columns.get(_SCORE + name, np.zeros((0, 2)))
            self.columns[_SCORE + name] = np.vstack([earlier, [step, value]])

    def has_scores(self, step: int) -> bool:
        return any(step in dict(curve) for curve in self.validation_curves().values())

    def validation_curves(self) -> dict[str, list[tuple[int, float]]]:
        return {
            name.removeprefix(_SCORE): [(int(step), value) for step, value in rows.tolist()]
            for name, rows in self.columns.items()
            if name.startswith(_SCORE)
        }

    def points(self, batch_size: int) -> list[Point]:
        curves = {f"train/{name}": curve for name, curve in self.curves(batch_size).items()}
        if not self.columns["refreshes"].any():
            del curves["train/refreshes"]
        curves |= {f"epoch/{name}": curve for name, curve in self.validation_curves().items()}
        points = [Point(step, tag, value) for tag, curve in curves.items() for step, value in curve]
        return [point for point in points if math.isfinite(point.value)]

    def settled_step(self) -> int:
        """No point up to this step will change or be added. The last stretch may still grow."""
        steps = self.columns["steps"]
        return int(steps[steps > 0][:-1].sum())

    def curves(self, batch_size: int) -> dict[str, list[tuple[int, float]]]:
        """(step, value) pairs. The loss and the other scalars are those of the training batches."""
        sums = self.columns
        scalars: list[str] = [name for name in ("loss", "accuracy") if name in sums]
        scalars += sorted(name for name in sums if name.startswith(_SCALAR))
        with np.errstate(invalid="ignore", divide="ignore"):
            values = {name.removeprefix(_SCALAR): sums[name] / sums["finite"] for name in scalars}
            values["images_per_second"] = batch_size * sums["steps"] / sums["seconds"]
        # A run that has stopped early, or is still going, has stretches without steps.
        values["refreshes"] = np.where(sums["steps"], np.cumsum(sums["refreshes"]), np.nan)
        steps = np.cumsum(sums["steps"])
        return {
            name: [(int(x), float(y)) for x, y in zip(steps, curve, strict=True) if np.isfinite(y)]
            for name, curve in values.items()
        }
