"""How a workload's models predict, and how their answers are shown."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import numpy as np

from thorflow.errors import DivergedError
from thorflow.records.model import ModelSpec

Json = dict[str, Any]
Writer = Callable[[Json], None]


def check_finite(outputs: np.ndarray) -> None:
    if not np.isfinite(outputs).all():
        raise DivergedError("The model's outputs are not finite: its training diverged.")


class Predictions:
    example_input: str = "an image"
    predictor: str = "thorflow.workloads.predicting.files:FilePredictor"
    """MODULE:CLASS of its `Predictor`, which is imported only to predict."""
    place = "image"
    """The key that says what a prediction is for."""
    has_json = False

    def of_outputs(self, raw: np.ndarray, model: ModelSpec, top: int) -> list[Json]:
        """From a network's rows of raw outputs, for a predictor that serves several workloads."""
        raise NotImplementedError

    def confidence(self, prediction: Json) -> float | None:
        """The probability that it is right, if it has one."""
        return prediction.get("probability")

    def gist(self, prediction: Json) -> list[str] | list[float]:
        """The classes that it names, or its number. An endpoint watches these for drift."""
        return [prediction[key] for key in ("label", "value") if key in prediction]

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        """The same for all that a model gave in an evaluation."""
        return np.zeros(0)

    def note_guess(self, folder: Path, name: str, prediction: Json) -> Path:
        """Records it as a label that a person can correct, and returns where the image belongs."""
        return folder / re.sub(r"^\.|[/\\\0]", "_", str(prediction["label"])) / name

    def describe(self, prediction: Json) -> str:
        return "  ".join(f"{key}: {value}" for key, value in prediction.items())

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        """Text or a number for each column. All of a model's rows have the same columns."""
        return {
            key: json.dumps(value) if isinstance(value, list | dict) else value
            for key, value in prediction.items()
        }

    def csv_rows(self, prediction: Json, classes: Sequence[str]) -> list[Json]:
        return [self.csv_row(prediction, classes)]

    def json_writer(self, text: IO[str], classes: Sequence[str]) -> AbstractContextManager[Writer]:
        """For a `.json` file, in the format that is usual for the task. Only if `has_json`."""
        raise NotImplementedError
