"""How `predict` shows a row's classes."""

from collections.abc import Sequence

from thorflow.workloads.predictions import Json, Predictions
from thorflow.workloads.ranked import describe_ranked, label_columns


class RowPredictions(Predictions):
    example_input = "a table"
    predictor = "thorflow.workloads.tabular.predictor:RowClassifier"

    def describe(self, prediction: Json) -> str:
        return describe_ranked(prediction["row"], prediction)

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        """With a column for each class, by which the rows can be sorted."""
        row = {key: prediction[key] for key in ("row", "line")} | label_columns(prediction)
        chances = {each["label"]: each["probability"] for each in prediction["top"]}
        return row | {f"probability_{name}": chances[name] for name in classes}
