"""The `model` section."""

from typing import Annotated, Literal

from pydantic import Field

from thorflow.settings.section import Section

Architecture = Literal[
    "resnet18", "resnet34", "resnet50", "resnet101", "resnet152",
    "resnet20", "resnet32", "resnet56", "resnet110",
]  # fmt: skip
ModelName = Literal[Architecture, "wide_deep"]


class WideDeepSettings(Section):
    rows: int = Field(200_000, ge=1024, le=2**31)
    """Of each table. Values are hashed to rows, so have several times as many as values."""
    width: int = Field(16, ge=1, le=1024)
    hidden: tuple[Annotated[int, Field(ge=1, le=16_384)], ...] = Field((256, 128), max_length=16)
    tables: Literal["device", "host", "split"] = "device"
    """`split` keeps them on the hosts, with each row on one rank."""


class ModelSettings(Section):
    name: ModelName = "resnet50"
    outputs: int | None = Field(None, ge=2, le=1_000_000)
    """Width of the last layer, if it is to be wider than the number of classes."""
    zero_init_residual: bool = False
    """Start each residual branch at zero, so that a deep network begins as a shallow one."""
    shortcut: Literal["A", "B", "C"] = "B"
    """Where the shape changes, A pads with zeros and B projects. C projects everywhere."""
    wide_deep: WideDeepSettings = WideDeepSettings()
