"""A table's rows as `predict` takes them."""

from collections.abc import Sequence

from thorflow.data.left_out import LeftOut, log_skipped
from thorflow.data.sheet import place_in
from thorflow.records.model import ModelSpec
from thorflow.storage.urls import absolute
from thorflow.workloads.predictions import Json, PredictionInputs, Predictions
from thorflow.workloads.ranked import describe_ranked
from thorflow.workloads.tabular.rows import read_rows


class RowPredictions(Predictions):
    example_input = "a table"

    def inputs(self, model: ModelSpec, files: Sequence[str]) -> PredictionInputs:
        assert model.columns is not None
        left_out = LeftOut()
        places = [
            {"row": place_in(file, row.line)}
            for file in files
            for row in read_rows(absolute(file), model.columns, labelled=False, left_out=left_out)
        ]
        log_skipped(skipped := left_out.skipped())
        return PredictionInputs(places, {"skipped": [entry.model_dump() for entry in skipped]})

    def describe(self, prediction: Json) -> str:
        return describe_ranked(prediction["row"], prediction)
