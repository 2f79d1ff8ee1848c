"""How `predict` shows an image's classes."""

from collections.abc import Sequence

from thorflow.workloads.predictions import Json, Predictions
from thorflow.workloads.ranked import describe_ranked, label_columns


class ImagePredictions(Predictions):
    predictor = "thorflow.workloads.classification.predictor:ImageClassifier"

    def describe(self, prediction: Json) -> str:
        return describe_ranked(prediction["image"], prediction)

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        row = {"image": prediction["image"]} | label_columns(prediction)
        for rank, other in enumerate(prediction["top"][1:], 2):
            row |= {f"label_{rank}": other["label"], f"probability_{rank}": other["probability"]}
        return row
