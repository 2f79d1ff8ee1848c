"""What Thorflow knows of a family of image networks. It needs no MindSpore until `build`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from thorflow import plugins
from thorflow.errors import InputError
from thorflow.records.model import Network
from thorflow.settings import ModelSettings
from thorflow.settings.code import names_function

ENTRY_POINTS = "thorflow.families"

Weights = Mapping[str, np.ndarray]


class FineTuning(NamedTuple):
    """What `auto` takes for a family's pretrained networks."""

    rate: float
    frozen_stages: int
    size: int | None = None
    """Of every input. Without one, it follows the images."""
    mirrors: bool = False
    """Whether mirroring gains more than running the frozen stages only once does."""
    trust_ratio: float | None = None
    """THOR's. Without one, it grows with the data."""


class Family(ABC):
    costs: Mapping[str, float]
    """By each network's name, the multiply-adds for a pixel of its input."""
    backbones: tuple[str, ...] = ()
    """The networks whose `pyramid` suits a detector."""
    least_size = 1
    """Of an image, in pixels."""
    fine_tuning = FineTuning(rate=0.1, frozen_stages=2, mirrors=True)
    pretrained: Mapping[str, str] = {}
    """For some of its networks, the weights that `train.start_from: auto` takes."""
    head = "fc"
    """The name of the last layer."""

    @abstractmethod
    def build(self, model: ModelSettings | Network, outputs: int, layers: Any) -> Any:
        """An `ImageNetwork`, made of `layers`."""

    def network_on_hub(self, config: dict[str, Any]) -> str | None:
        """For a config.json of timm or Transformers. It may raise a ValidationError to say why
        that of its own kind does not fit."""
        name = config.get("architecture")
        return name if isinstance(name, str) and name in self.costs else None

    def adopt(self, weights: Weights) -> dict[str, np.ndarray]:
        """Weights from elsewhere, under the names that its networks have."""
        return dict(weights)

    def for_export(self, weights: Weights, kind: str) -> Weights:
        """As the readers of a `ckpt` or `safetensors` file name them."""
        return weights


def families() -> Iterator[Family]:
    yield from plugins.built_in("thorflow.models.families", "FAMILIES")
    yield from plugins.installed(ENTRY_POINTS)


def network_names() -> list[str]:
    return [name for family in families() for name in family.costs]


def find_family(name: str) -> Family | None:
    return None if names_function(name) else next((f for f in families() if name in f.costs), None)


def family_of(name: str) -> Family:
    if family := find_family(name):
        return family
    known = ", ".join(map(repr, [*network_names(), "wide_deep"]))
    raise InputError(
        f"model.name is {name!r:.80}, but it should be {known}, FILE.py:FUNCTION or "
        "MODULE:FUNCTION."
    )


def build_network(model: ModelSettings | Network, classes: int, layers: Any) -> Any:
    layers.epsilon = model.batch_norm_epsilon
    return family_of(model.name).build(model, count_outputs(model, classes), layers)


def count_outputs(model: ModelSettings | Network, classes: int) -> int:
    if model.outputs is not None and model.outputs < classes:
        raise InputError(f"model.outputs is {model.outputs}, but the data has {classes} classes")
    return model.outputs or classes
