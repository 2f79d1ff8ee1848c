"""The `model` section."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from thorflow.settings.code import names_function
from thorflow.settings.section import Positive, Section, Share


class WideDeepSettings(Section):
    rows: int = Field(200_000, ge=1024, le=2**31)
    """Of each table. Values are hashed to rows, so have several times as many as values."""
    width: int = Field(16, ge=1, le=1024)
    """Numbers in a row of the deep part's table."""
    hidden: tuple[Annotated[int, Field(ge=1, le=16_384)], ...] = Field((256, 128), max_length=16)
    """Widths of the deep part's hidden layers."""
    tables: Literal["device", "host", "split"] = "device"
    """`split` keeps them on the hosts, with each row on one rank."""


class DetectorSettings(Section):
    """Faster R-CNN's, for the workload `detection`."""

    anchor_sizes: tuple[Positive, Positive, Positive, Positive] | None = None
    """Root of an anchor's area, in input pixels, at each level. By default fitted to the boxes."""
    anchor_ratios: tuple[Positive, ...] = Field((), max_length=9)
    """Anchors' heights over their widths. By default three, fitted to the boxes."""
    channels: int = Field(256, ge=16, le=1024, multiple_of=16)
    """Width of the feature pyramid."""
    hidden: int = Field(1024, ge=16, le=4096, multiple_of=16)
    """Width of the box head."""
    proposals: int = Field(300, ge=1, le=4000)
    """Regions that are kept of each image's proposals. Unless it is given, it is `auto`."""
    regions: int = Field(64, ge=4, le=1024)
    """Regions of each image on which the box head trains."""
    least_score: Share = 0.05
    """Detections that score less are dropped."""
    most_detections: int = Field(100, ge=1, le=4000)
    """In one image. Unless it is given, it is `auto`: more where an image has many boxes."""
    schedule: Literal["end_to_end", "four_stages"] = "end_to_end"
    """Train all at once, or the proposal network and the box head in turns."""
    rpn_epochs: Positive = 3
    """Of each of the proposal network's two stages."""
    head_epochs: Positive = 3
    """Of each of the box head's two stages."""
    rpn_rate_factor: Positive = 1
    """Multiplies the rate in the proposal network's stages."""
    head_rate_factor: Positive = 1
    """Multiplies the rate in the box head's stages."""

    @property
    def stage_epochs(self) -> tuple[float, ...]:
        """Empty for `end_to_end`."""
        return (self.rpn_epochs, self.head_epochs) * 2 if self.schedule == "four_stages" else ()


class ModelSettings(Section):
    name: str = "resnet50"
    """A [ResNet, ConvNeXt or vision transformer](models.md#networks); `wide_deep`; or
    your own network as FILE.py:FUNCTION or MODULE:FUNCTION."""
    args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keywords for your own network's function, which also gets `outputs`."""
    outputs: int | None = Field(None, ge=2, le=1_000_000)
    """Width of the last layer, if it is to be wider than the number of classes."""
    zero_init_residual: bool = False
    """Start each residual branch at zero, so that a deep network begins as a shallow one."""
    initialization: Literal["uniform", "kaiming"] = "uniform"
    """A convolution's first weights: uniform in ±1/√fan-in, or normal with variance 2/fan-out."""
    batch_norm_epsilon: float = Field(1e-5, ge=1e-5, le=0.1)
    """Batch norm adds it to the variance."""
    head_bias: bool = True
    """Whether the last layer has a bias."""
    shortcut: Literal["A", "B", "C"] = "B"
    """Where the shape changes, A pads with zeros and B projects. C projects everywhere."""
    wide_deep: WideDeepSettings = WideDeepSettings()
    detector: DetectorSettings = DetectorSettings()

    @property
    def is_own(self) -> bool:
        return names_function(self.name)
