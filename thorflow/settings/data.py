"""The `data` section: the source, and how its images become inputs."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from thorflow.settings.section import Positive, Section, Share
from thorflow.settings.source import SourceSettings, Texts


class Preprocessing(Section):
    """How an image becomes a network's input. It is published with the model."""

    size: int = Field(224, ge=8, le=2048)
    """Height and width of the input, in pixels."""
    crop_share: float = Field(0.875, ge=0.25, le=1)
    """Share of the shorter side that the central crop keeps."""
    fit: Literal["crop", "squash"] = "crop"
    """`crop` cuts out a square. `squash` takes `crop_share` of each side, and makes it square."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """How an image is resized."""
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    """Subtracted from RGB values on a scale of 0 to 1."""
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)
    """Divides RGB values, after `mean` is subtracted."""
    value_range: tuple[float, float] | None = None
    """The values of 16-bit and float images that become black and white. By default they
    [follow from the data](data.md#images)."""
    background: int = Field(255, ge=0, le=255)
    """The grey behind transparent parts. At 255, a darker one is taken if the data needs it."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range must have the lower value first")
        return self


class Augmentation(Section):
    random_resized_crop: bool = False
    """Train on a random part of the image, not on its centre."""
    least_area: float = Field(0.08, gt=0, le=1)
    """The smallest share of the image that such a part may have."""
    shift: int = Field(0, ge=0, le=256)
    """Move the image by up to this many pixels each way."""
    flip: bool = False
    """Mirror half of the images."""
    vertical_flip: bool = False
    """Turn half of the images upside down."""
    quarter_turns: bool = False
    """Rotate each image by 0, 90, 180 or 270 degrees, which loses no pixel."""
    rotation: float = Field(0, ge=0, le=180)
    """Rotate each image by up to this many degrees either way. Its corners are cut off."""
    trivial_augment: bool = False
    """Apply one of TrivialAugment's 14 changes to each image, at a random strength."""
    color_jitter: Share = 0
    """Multiply brightness, contrast and saturation each by 1 ± up to this."""
    mixup: float = Field(0, ge=0, le=100)
    """Blend each image with another, in shares drawn from Beta(this, this). 0.2 to 1 is usual."""
    cutmix: float = Field(0, ge=0, le=100)
    """Paste in a box of another image, with its area drawn as for `mixup`. Both can be set."""
    earlier_sizes: tuple[Annotated[int, Field(ge=8, le=2048)], ...] = Field((), max_length=8)
    """Progressive resizing: equal parts of the run take these sizes, and the last the model's."""


class TableSettings(Section):
    """A table of numbers and categories. What is not set is recognised from its rows."""

    columns: tuple[str, ...] = ()
    """Names for a file without a header. By default they are `column 1` and so on."""
    label: str | None = None
    """The column to predict."""
    key: Texts = ()
    """The column or columns that identify a row from night to night, though its values change.
    The model does not use them."""
    categorical: tuple[str, ...] = ()
    """Columns whose numbers are names, such as postcodes."""
    ignore: tuple[str, ...] = ()
    """Columns that the model does not use."""
    decimal_mark: Literal["point", "comma"] | None = None
    """For columns whose own numbers don't show it, as when all are like 1,250."""
    date_order: Literal["day_first", "month_first"] | None = None
    """For columns whose own dates don't show it, as when all are like 01/02/2024."""


class DataSettings(SourceSettings):
    source: str | None = None
    """Folder, file or fsspec URL with the images or the table."""
    target: Literal["class", "classes", "number"] | None = None
    """What a label is: one class, any number of classes, or a number. By default it
    [follows from the labels](labels.md)."""
    shuffle_window: int = Field(65_536, ge=8192)
    """Images that are shuffled together. Their shards must fit in the cache."""
    balanced_sampling: Share = 0
    """At 1, an epoch draws every class equally often. At 0.5, by the square root of its size."""
    decoder: Literal["pillow", "turbo"] = "pillow"
    """For training's JPEG files. `turbo` is faster: it stops below the crop, and resizes without
    antialiasing. Evaluation always uses Pillow."""
    preprocessing: Preprocessing = Preprocessing()
    augmentation: Augmentation = Augmentation()
    table: TableSettings = TableSettings()
