"""How `predict` shows an image's classes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from thorflow.data.delimited import append_row
from thorflow.records.model import ModelSpec
from thorflow.workloads.classification.several import several_predictions
from thorflow.workloads.predictions import Json, Predictions
from thorflow.workloads.ranked import RankedPredictions, label_columns


class ImagePredictions(RankedPredictions):
    predictor = "thorflow.workloads.classification.predictor:ImageClassifier"

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        return np.array(model.classes)[outputs.astype(int)]

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        row = {"image": prediction["image"]} | label_columns(prediction)
        for rank, other in enumerate(prediction["top"][1:], 2):
            row |= {f"label_{rank}": other["label"], f"probability_{rank}": other["probability"]}
        return row


class SeveralPredictions(Predictions):
    predictor = ImagePredictions.predictor

    def of_outputs(self, raw: np.ndarray, model: ModelSpec, top: int) -> list[Json]:
        return several_predictions(raw, model)

    def confidence(self, prediction: Json) -> float:
        return min(max(each, 1 - each) for each in prediction["probabilities"].values())

    def gist(self, prediction: Json) -> list[str]:
        return prediction["labels"]

    def gist_of_outputs(self, outputs: np.ndarray, model: ModelSpec) -> np.ndarray:
        return np.array(model.classes)[np.nonzero(outputs)[1]]

    def note_guess(self, folder: Path, name: str, prediction: Json) -> Path:
        append_row(folder / "labels.csv", {"image": name, "labels": ";".join(prediction["labels"])})
        return folder / name

    def describe(self, prediction: Json) -> str:
        chances = prediction["probabilities"]
        labels = ", ".join(f"{name} ({chances[name]:.1%})" for name in prediction["labels"])
        return f"{prediction['image']}: {labels or 'no class'}"

    def csv_row(self, prediction: Json, classes: Sequence[str]) -> Json:
        row = {"image": prediction["image"], "labels": ";".join(prediction["labels"])}
        return row | {f"probability_{name}": prediction["probabilities"][name] for name in classes}
