"""The `train` and `checkpoint` sections."""

from typing import Literal

from pydantic import Field, JsonValue

from thorflow.settings.code import FunctionName
from thorflow.settings.section import Positive, Section

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class LossScaleSettings(Section):
    initial: float = Field(1.0, ge=1, le=2**24)
    """The loss is multiplied by this, so that small float16 gradients do not round to 0."""
    dynamic: bool = False
    """Halve the scale at a non-finite step, and double it after `growth_steps` finite ones."""
    growth_steps: int = Field(1000, ge=1)
    """Finite steps in a row after which a dynamic scale doubles."""


class TrainSettings(Section):
    epochs: float = Field(1.0, gt=0, le=100_000)
    """Passes over the training images. May be fractional."""
    epoch_size: int | None = Field(None, ge=1)
    """Images in an epoch, for `epochs` and the schedules. By default, the training images."""
    batch_size: int = Field(128, ge=1, le=1_048_576)
    """Images in a step, over all ranks."""
    micro_batch: int | None = Field(None, ge=1)
    """The most that a rank takes at once. It adds up gradients until it has its share."""
    keep_best: bool = False
    """Publish the weights of the epoch with the best `promotion.metric`, not the last ones."""
    patience: int | None = Field(None, ge=1)
    """Stop after this many epochs without a better `promotion.metric`."""
    sync_batch_norm: bool = False
    """Take batch norm's statistics over all ranks."""
    share_statistics: bool = True
    """Average batch norm's running statistics over the ranks at each step. If false, and without
    `optimizer.ema`, each rank keeps its own and the model gets those of rank 0."""
    recompute: bool = False
    """Compute each block's activations again in the backward pass, to save memory."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """Share of each target that goes to the other classes, in equal parts."""
    balanced_loss: Literal["weights", "logits"] | None = None
    """Make every class count the same: weigh each image by its class's rarity, or add the
    logarithm of each class's share to the logits in training."""
    class_weights: dict[str, Positive] = Field(default_factory=dict)
    """Factors for the loss of the named classes' images, such as {cracked: 5}."""
    loss: FunctionName | None = None
    """Your own loss as FILE.py:FUNCTION or MODULE:FUNCTION, in place of smoothed cross-entropy."""
    loss_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keywords for that function, which also gets `outputs`."""
    precision: Precision = "auto"
    """`auto` is bfloat16 on a CPU where that is faster, and otherwise float32."""
    float32_batch_norm: bool = True
    """Keep batch norm in float32 when the precision is float16. In bfloat16 it always is."""
    loss_scale: LossScaleSettings = LossScaleSettings()
    start_from: str | None = None
    """First weights: hf:OWNER/MODEL from the Hugging Face hub, `champion` or `latest` of this name,
    any MODEL, or a checkpoint's URL. `auto` is the best of `candidates` for this data."""
    pretrained: str | None = None
    """Takes the place of a `start_from` of `champion` or `latest` while there is none yet."""
    candidates: tuple[str, ...] = Field((), max_length=16)
    """The weights that a `start_from` or `pretrained` of `auto` compares."""
    fit_head: bool = False
    """Fit the last layer to the frozen features before the first step, list the doubtful labels,
    and keep that start if training ends below it."""
    budget_minutes: Positive | None = None
    """About how long `auto` lets the comparison of `candidates` and the training take."""
    with_optimizer_state: bool = False
    """Take their momentum and other state too."""
    new_head: bool = False
    """Take none of their last layer, even for classes of the same names. `auto` takes it only from
    a version of this name."""
    frozen_stages: int = Field(0, ge=0, le=4)
    """The first layer and this many stages keep their weights and batch-norm statistics."""


class CheckpointSettings(Section):
    every_steps: int = Field(1000, ge=1)
    """Steps between checkpoints."""
    keep: int = Field(2, ge=1)
    """The newest checkpoints that are kept."""
    each_epoch: bool = False
    """Also write one at the end of each epoch."""
    score_each_epoch: bool = False
    """Score the validation data then, for the log and the report."""
