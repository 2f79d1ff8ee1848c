"""How `predict` shows a row's classes."""

from collections.abc import Sequence

import numpy as np

from thorflow.records.model import ModelSpec
from thorflow.workloads.amounts import describe_number, number_predictions
from thorflow.workloads.predictions import Json, Predictions
from thorflow.workloads.ranked import describe_ranked, label_columns, ranked_predictions


class RowPredictions(Predictions):
    example_input = "a table"
    predictor = "thorflow.workloads.tabular.predictor:RowClassifier"

    def of_outputs(self, raw: np.ndarray, model: ModelSpec, top: int) -> list[Json]:
        return ranked_predictions(raw, model.classes, top, model.calibration)

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        labels = outputs > model.threshold if len(model.classes) == 2 else outputs
        return np.array(model.classes)[labels.astype(int)]

    def describe(self, prediction: Json) -> str:
        return describe_ranked(prediction["row"], prediction)

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        """With a column for each class, by which rows can be sorted. The top ones are filled."""
        row = {key: prediction[key] for key in ("row", "line")} | label_columns(prediction)
        chances = dict.fromkeys(classes, "") | {
            each["label"]: each["probability"] for each in prediction["top"]
        }
        return row | {f"probability_{name}": chances[name] for name in classes}


class NumberRowPredictions(Predictions):
    predictor = RowPredictions.predictor
    example_input = RowPredictions.example_input

    def of_outputs(self, raw: np.ndarray, model: ModelSpec, top: int) -> list[Json]:
        return number_predictions(raw, model)

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        return outputs

    def describe(self, prediction: Json) -> str:
        return describe_number(prediction["row"], prediction)
