"""How a workload's models predict, and how their answers are shown."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np

from thorflow.records.model import ModelSpec

Json = dict[str, Any]
Writer = Callable[[Json], None]


class Predictions:
    example_input: str = "an image"
    predictor: str = "thorflow.workloads.predicting.files:FilePredictor"
    """MODULE:CLASS of its `Predictor`, which is imported only to predict."""
    has_json = False

    def of_outputs(self, raw: np.ndarray, model: ModelSpec, top: int) -> list[Json]:
        """From a network's rows of raw outputs, for a predictor that serves several workloads."""
        raise NotImplementedError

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
