"""What it takes to run a model, and the record of a published one."""

from typing import Any

from pydantic import Field

from thorflow.records.calibration import Calibration
from thorflow.records.evaluation import Evaluation
from thorflow.records.record import Record
from thorflow.records.transfer import HeadCheck, Search


class Network(Record):
    name: str
    outputs: int | None
    zero_init_residual: bool
    shortcut: str
    args: dict[str, Any] = Field(default_factory=dict)
    initialization: str = "uniform"
    batch_norm_epsilon: float = 1e-5
    head_bias: bool = True


class ImageInput(Record):
    """How an image becomes the network's input."""

    size: int
    crop_share: float
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    fit: str = "crop"
    interpolation: str = "bilinear"
    value_range: tuple[float, float] | None = None
    background: int = 255


class StoredFile(Record):
    url: str
    sha256: str


class ModelSpec(Record):
    """All that it takes to run a model, but its weights."""

    workload: str = "classification"
    model: Network
    classes: tuple[str, ...]
    preprocessing: ImageInput | None = None
    columns: dict[str, Any] | None = None
    """It has one of these two, as it reads images or a table. The workload declares `columns`."""
    signature: dict[str, Any] = Field(default_factory=dict)
    """Whatever else its workload needs to run it, as JSON values. The workload declares them."""
    calibration: Calibration | None = None
    """Without one, a classifier's logits count as they are, and the largest gives the label."""

    @property
    def image_input(self) -> ImageInput:
        """For a workload of images, whose models all have one."""
        assert self.preprocessing is not None
        return self.preprocessing

    @property
    def threshold(self) -> float:
        """Of two classes, the label is the second if its calibrated logit is above this."""
        if self.calibration is None:
            return 0.0
        first, second = self.calibration.decision_offsets
        return first - second

    def with_weights(self, url: str, sha256: str, graph: StoredFile | None = None) -> "ModelRef":
        spec = self.spec().model_dump()
        return ModelRef(weights_url=url, weights_sha256=sha256, graph=graph, **spec)

    def spec(self) -> "ModelSpec":
        return ModelSpec(**self.model_dump(include=set(ModelSpec.model_fields)))


class ModelRef(ModelSpec):
    weights_url: str
    weights_sha256: str
    graph: StoredFile | None = None
    """Of a network that the user wrote. It is run from this, and never from its source."""


class KeptEpoch(Record):
    epoch: float
    step: int
    metric: str
    """By which it was the best."""


class Code(Record):
    version: str
    commit: str | None
    sha256: str
    """Of the source files. Empty where it was not recorded."""

    def __str__(self) -> str:
        return f"Thorflow {self.version}" + (f" (code {self.sha256[:12]})" if self.sha256 else "")


class TrainingCounts(Record):
    steps: int
    ranks: int
    """Of the last attempt."""
    train_seconds: float
    """First step to last, compilation included, over all attempts that left a checkpoint."""
    waiting_seconds: float = 0.0
    """The part of the last attempt that went to input and checkpoints."""
    skipped_steps: int
    refreshes: int
    stopped_at_epoch: int | None = None
    """If `train.patience` ended it early."""
    kept: KeptEpoch | None = None
    """Whose weights these are, with `train.keep_best`."""
    head_check: HeadCheck | None = None
    earlier_code: tuple[Code, ...] = ()
    """What took the first steps, if the run was resumed after an upgrade."""


class Training(TrainingCounts):
    device: str
    standard_operators: bool


class DatasetSummary(Record):
    fingerprint: str
    val_fingerprint: str
    train_samples: int
    val_samples: int
    duplicates: int


class Provenance(Record):
    """How a model was made. An imported one has `imported`, and nothing from `metrics` on."""

    code: Code
    packages: dict[str, str]
    sources: dict[str, str] = Field(default_factory=dict)
    """Checksums of the user's own network and loss, by file."""
    imported: StoredFile | None = None
    metrics: Evaluation | None = None
    training: Training | None = None
    recipe: str | None = None
    settings: dict[str, Any] | None = None
    """Plain values, so that a version opens whatever has become of a setting since."""
    dataset: DatasetSummary | None = None
    parent: str | None = None
    search: Search | None = None
    flow_run_id: str | None = None


class ModelRecord(Provenance, ModelSpec):
    name: str
    version: int
    run_id: str
    created: str
