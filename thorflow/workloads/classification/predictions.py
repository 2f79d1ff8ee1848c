"""Images as `predict` takes them."""

from collections.abc import Sequence

from thorflow.data.images import read_image
from thorflow.records.model import ModelSpec
from thorflow.workloads.predictions import Json, PredictionInputs, Predictions
from thorflow.workloads.ranked import describe_ranked


class ImagePredictions(Predictions):
    def inputs(self, model: ModelSpec, files: Sequence[str]) -> PredictionInputs:
        for file in files:
            read_image(file)
        return PredictionInputs([{"image": file} for file in files])

    def describe(self, prediction: Json) -> str:
        return describe_ranked(prediction["image"], prediction)
