"""How `predict` reads a workload's inputs and shows its answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from thorflow.records.model import ModelSpec

Json = dict[str, Any]


@dataclass(frozen=True)
class PredictionInputs:
    places: list[Json]
    """Where each sample is, such as {"image": path}. A prediction's own keys are added to it."""
    notes: Json = field(default_factory=dict)
    """Further keys for the command's result."""


class Predictions:
    example_input: str = "an image"

    def inputs(self, model: ModelSpec, files: Sequence[str]) -> PredictionInputs:
        """Reads them once, so that a mistyped path does not have to wait for MindSpore."""
        return PredictionInputs([{"input": file} for file in files])

    def describe(self, prediction: Json) -> str:
        return "  ".join(f"{key}: {value}" for key, value in prediction.items())
