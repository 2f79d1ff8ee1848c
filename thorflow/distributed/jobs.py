"""What a supervisor asks of its ranks, and what they answer. All of it travels as JSON."""

from typing import Literal

from thorflow.records.columns import Columns
from thorflow.settings import (
    Architecture,
    CacheSettings,
    Execution,
    ModelSettings,
    Preprocessing,
    Section,
    Settings,
)

ExportFormat = Literal["mindir", "onnx", "ckpt", "safetensors"]


class DatasetRef(Section):
    store: str
    fingerprint: str


class ModelRef(Section):
    """Stored weights, and what it takes to run them."""

    weights_url: str
    weights_sha256: str
    model: ModelSettings
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    columns: Columns | None = None
    """Of a model that reads tables, and has no use for `preprocessing`."""


class StoredFile(Section):
    url: str
    sha256: str


class TrainJob(Section):
    kind: Literal["train"] = "train"
    settings: Settings
    dataset: DatasetRef
    run_url: str
    """The run's folder in the store. Checkpoints and final weights go below it."""
    parent: ModelRef | None = None
    """The weights to start from."""
    optimizer_state: StoredFile | None = None


class TrainResult(Section):
    model: ModelRef
    steps: int
    ranks: int
    """Of the last attempt."""
    train_seconds: float
    """First step to last, compilation included, over all attempts that left a checkpoint."""
    waiting_seconds: float = 0.0
    """The part of the last attempt that went to input and checkpoints."""
    skipped_steps: int
    refreshes: int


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


class ClassScore(Section):
    samples: int
    correct: int


class Evaluation(Section):
    top1: float
    top5: float
    loss: float
    val_samples: int
    per_class: dict[str, ClassScore]
    auc: float | None = None
    """Of a model that reads tables. The gate then goes by it."""


class PredictJob(Section):
    kind: Literal["predict"] = "predict"
    model: ModelRef
    images: tuple[str, ...]
    """Absolute paths or URLs, of tables if the model reads those."""


class Predictions(Section):
    top: tuple[tuple[tuple[str, float], ...], ...]
    """For each image or row, up to five classes with their probabilities, the likeliest first."""


class ImportJob(Section):
    """`file` and `output` are on this machine. Messages call the file `origin`."""

    file: str
    origin: str
    architecture: Architecture
    output: str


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
