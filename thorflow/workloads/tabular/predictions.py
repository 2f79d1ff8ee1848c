"""How `predict` shows a row's classes."""

from collections.abc import Sequence

import numpy as np

from thorflow.records.model import ModelSpec
from thorflow.workloads.predictions import Json
from thorflow.workloads.ranked import RankedPredictions, label_columns


class RowPredictions(RankedPredictions):
    example_input = "a table"
    place = "row"
    predictor = "thorflow.workloads.tabular.predictor:RowClassifier"

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        labels = outputs > model.threshold if len(model.classes) == 2 else outputs
        return np.array(model.classes)[labels.astype(int)]

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        """With a column for each class, by which rows can be sorted. The top ones are filled."""
        row = {key: prediction[key] for key in ("row", "line")} | label_columns(prediction)
        chances = dict.fromkeys(classes, "") | {
            each["label"]: each["probability"] for each in prediction["top"]
        }
        return row | {f"probability_{name}": chances[name] for name in classes}
