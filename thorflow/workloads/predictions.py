"""How a workload's models predict, and how their answers are shown."""

import json
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]


class Predictions:
    example_input: str = "an image"
    predictor: str = "thorflow.workloads.predicting.files:FilePredictor"
    """MODULE:CLASS of its `Predictor`, which is imported only to predict."""

    def describe(self, prediction: Json) -> str:
        return "  ".join(f"{key}: {value}" for key, value in prediction.items())

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        """Text or a number for each column. All of a model's rows have the same columns."""
        return {
            key: json.dumps(value) if isinstance(value, list | dict) else value
            for key, value in prediction.items()
        }
