"""What a supervisor asks of its ranks, and what they answer. All of it travels as JSON."""

import base64
import zlib
from typing import Literal

import numpy as np

from thorflow.records.calibration import Calibration
from thorflow.records.evaluation import Evaluation, Unscored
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
FOLDS = 5
NO_FOLD = -1
LEFT_OUT = -2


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


class Selection(Section):
    """The validation samples that a score counts."""

    packed: str
    """Base64 of a compressed byte for each sample: LEFT_OUT, or else its fold. It has NO_FOLD
    unless it is of the model's own validation data, on which the calibration is fitted."""
    left_out: Unscored
    calibrations: tuple[Calibration, ...] = ()
    """A published model's, for each fold."""
    train_counts: dict[str, int]
    """The model's training samples of each class, so that no rank need read a whole table."""

    @staticmethod
    def pack(folds: np.ndarray) -> str:
        return base64.b64encode(zlib.compress(folds.astype(np.int8).tobytes())).decode()

    def folds(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(base64.b64decode(self.packed)), np.int8)


class Fitting(Section):
    """Asks that a classifier be calibrated, and be scored as it will then predict."""

    settings: Settings
    """With which it was trained."""
    metric: str
    """That its decision rule is to serve."""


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
    selection: Selection | None = None
    """For the score after each epoch."""


def chooses_epoch(settings: Settings) -> bool:
    return settings.train.keep_best or settings.train.patience is not None


def scores_each_epoch(settings: Settings) -> bool:
    return settings.checkpoint.score_each_epoch or chooses_epoch(settings)


class Entrant(Section):
    title: str
    settings: Settings
    """With which it would be trained."""
    model: ModelRef


class SearchJob(Section):
    entrants: tuple[Entrant, ...]
    dataset: DatasetRef
    most_samples: int


class DryRunJob(Section):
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
    selection: Selection | None = None
    """Without one, all samples count. Those that it leaves out still get outputs."""
    fitting: Fitting | None = None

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

    def of_run(
        self, settings: Settings, criterion: Criterion, selection: Selection
    ) -> "EvaluateJob":
        """As a run scores its own weights, after an epoch or at the end."""
        fitting = Fitting(settings=settings, metric=criterion.name)
        return self.model_copy(update={"selection": selection, "fitting": fitting})

    def folds(self, samples: int) -> np.ndarray:
        return self.selection.folds() if self.selection else np.full(samples, NO_FOLD)

    def scored(self, samples: int) -> np.ndarray:
        """The positions of those that count, in a validation split of that many."""
        return np.flatnonzero(self.folds(samples) != LEFT_OUT)


class GateEvaluation(Section):
    scores: Evaluation
    outputs: str
    """Base64 of a float32, or an array of them, for each validation sample, in the split's order.
    The gate goes by them."""
    shape: tuple[int, ...] = ()
    """Of one sample's."""

    @classmethod
    def of(cls, scores: Evaluation, outputs: np.ndarray) -> "GateEvaluation":
        encoded = base64.b64encode(outputs.astype("<f4").tobytes()).decode()
        return cls(scores=scores, outputs=encoded, shape=outputs.shape[1:])

    def with_scores(self, **changes: object) -> "GateEvaluation":
        return self.model_copy(update={"scores": self.scores.model_copy(update=changes)})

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
    """If the exported model's `ModelSpec` differs, that goes beside it, with `.json` added."""


class Progress(Section):
    kind: Literal["progress"] = "progress"
    step: int
    total_steps: int
    loss: float | None
    """None at a non-finite step."""
    images_per_second: float
    points: tuple[Point, ...] = ()
    """Of the curves, since the last report. An attempt's first has all that came before."""
