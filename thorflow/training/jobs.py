"""What a supervisor asks of its ranks, and what they answer. All of it travels as JSON."""

import base64
from typing import Literal

import numpy as np

from thorflow.records.evaluation import Evaluation
from thorflow.records.metric import Metric
from thorflow.records.model import ModelRef, StoredFile
from thorflow.registry.curves import Point
from thorflow.settings import (
    CacheSettings,
    Execution,
    Section,
    Settings,
)

ExportFormat = Literal["mindir", "onnx", "ckpt", "safetensors"]


class DatasetRef(Section):
    store: str
    fingerprint: str


class Criterion(Section):
    """The metric by which epochs are compared."""

    name: str
    higher_is_better: bool = True

    @classmethod
    def of(cls, metric: Metric) -> "Criterion":
        return cls(name=metric.name, higher_is_better=metric.higher_is_better)


class TrainJob(Section):
    kind: Literal["train"] = "train"
    settings: Settings
    dataset: DatasetRef
    run_url: str
    """The run's folder in the store. Checkpoints and final weights go below it."""
    parent: ModelRef | None = None
    """The weights to start from."""
    optimizer_state: StoredFile | None = None
    sources: dict[str, str] | None = None
    """The checksums that the user's code must have on every node."""
    criterion: Criterion | None = None
    """`train.keep_best` and `train.patience` need one."""


class RehearsalJob(Section):
    settings: Settings
    sources: dict[str, str]


class EvaluateJob(Section):
    """Score the validation split. Its classes are matched to the model's by name."""

    kind: Literal["evaluate"] = "evaluate"
    model: ModelRef
    dataset: DatasetRef
    kernels: Literal["auto", "standard"] = "auto"
    cache: CacheSettings = CacheSettings()
    execution: Execution = Execution()
    known_classes_only: bool = False
    """Leave out the images of classes that the model lacks, where otherwise they are an error."""

    @classmethod
    def after(cls, training: Settings, model: ModelRef, dataset: DatasetRef) -> "EvaluateJob":
        """With the kernels, cache and mode that trained it."""
        cluster = training.cluster
        return cls(
            model=model,
            dataset=dataset,
            kernels=cluster.kernels,
            cache=cluster.cache,
            execution=cluster,
        )


class Examination(Section):
    scores: Evaluation
    outputs: str
    """Base64 of a float32, or an array of them, for each validation sample, in the split's order.
    The gate goes by them."""
    shape: tuple[int, ...] = ()
    """Of one sample's."""

    @classmethod
    def of(cls, scores: Evaluation, outputs: np.ndarray) -> "Examination":
        encoded = base64.b64encode(outputs.astype("<f4").tobytes()).decode()
        return cls(scores=scores, outputs=encoded, shape=outputs.shape[1:])

    def output_array(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.outputs), "<f4").reshape(-1, *self.shape)


class PredictJob(Section):
    kind: Literal["predict"] = "predict"
    model: ModelRef
    inputs: tuple[str, ...]
    """Absolute paths or URLs."""


class ExportJob(Section):
    model: ModelRef
    format: ExportFormat
    batch_size: int
    output: str


class Progress(Section):
    kind: Literal["progress"] = "progress"
    step: int
    total_steps: int
    loss: float | None
    """None at a non-finite step."""
    images_per_second: float
    points: tuple[Point, ...] = ()
    """Of the curves, since the last report. An attempt's first has all that came before."""
