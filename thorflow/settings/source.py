"""The part of the `data` section that says how a source is read."""

import codecs
from typing import Annotated

import webencodings
from pydantic import AfterValidator, BeforeValidator, Field

from thorflow.settings.section import Section

Texts = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
"""One alone needs no brackets."""
READING = (
    "include", "exclude", "format", "train_split", "val_split", "labels_file", "classes_file",
    "path_column", "label_column", "group_by", "encoding",
)  # fmt: skip
"""The settings that say where a source has its images, labels and splits."""


def encoding_named(label: str) -> webencodings.Encoding | None:
    """By its name on the web, or a DOS code page, in which Windows writes a zip's names."""
    if label.lower() in ("cp437", "cp850", "cp852"):
        return webencodings.Encoding(label, codecs.lookup(label))
    return webencodings.lookup(label)


def _known_encoding(label: str) -> str:
    if encoding_named(label) is None:
        raise ValueError("it should be an encoding's name, such as windows-1252 or shift_jis")
    return label


class SourceSettings(Section):
    include: Texts = ()
    """Patterns, such as `["*.jpg"]`. If there are any, only files that match one are used."""
    exclude: Texts = ()
    """Patterns for files and folders to leave out, such as `[masks]`."""
    format: str = "auto"
    """How the images and their labels are [laid out](data.md). `auto` tells from the files."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """Of the source's text files and of the names in its archives, such as `windows-1252` or
    `shift_jis`. A file's byte-order mark outranks it."""
    train_split: str | None = Field(None, min_length=1)
    """The folder, archive or list with the training images, or their value in a split column.
    `.` is the whole source. By default it is the one called train."""
    val_split: str | None = Field(None, min_length=1)
    """The same for the validation images. By default it is the one called val, or else test."""
    labels_file: str | None = Field(None, min_length=1)
    """The table or list that gives each image's class: a path or pattern from the source."""
    classes_file: str | None = Field(None, min_length=1)
    """The file that names numbered classes: a path from the source."""
    path_column: str | None = Field(None, min_length=1)
    """The column of a table of labels that has the images, or their names."""
    label_column: str | None = Field(None, min_length=1)
    """The column of a table of labels that has the images' classes."""
    group_by: str | None = Field(None, min_length=1)
    """What names the patient, clip or customer of a sample: a column, or a regular expression on
    the path, such as `^[^/]+/([^/]+)/`, whose first group does. A group is never split."""
    validation_share: float = Field(0.1, gt=0, lt=1)
    """Share of each class that is held out, where the source has no validation split."""
    split_seed: int = Field(0, ge=0)
    """Decides which samples are held out. It is not `seed`, so that all runs of a model agree."""
    unusable_share: float = Field(0.1, ge=0, lt=1)
    """The run stops before training if more than this share of a split's images is unusable."""
    stored_side: int | None = Field(None, ge=65, le=8192)
    """Store larger training images as JPEG files whose shorter side has this many pixels."""
