"""ResNets: their names and costs, and other libraries' names for their weights."""

import logging
import pkgutil
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, model_validator

from thorflow.models.families.resnet.names import mindspore_name, our_name
from thorflow.models.family import Family, Weights
from thorflow.records.model import Network
from thorflow.settings import ModelSettings

_NETWORKS: dict[tuple[str, tuple[int, ...]], str] = {
    ("basic", (2, 2, 2, 2)): "resnet18",
    ("basic", (3, 4, 6, 3)): "resnet34",
    ("bottleneck", (3, 4, 6, 3)): "resnet50",
    ("bottleneck", (3, 4, 23, 3)): "resnet101",
    ("bottleneck", (3, 8, 36, 3)): "resnet152",
}
_COSTS = {
    "resnet18": 36e3, "resnet34": 73e3, "resnet50": 82e3, "resnet101": 156e3, "resnet152": 230e3,
    "resnet20": 40e3, "resnet32": 68e3, "resnet56": 123e3, "resnet110": 247e3,
}  # fmt: skip

log = logging.getLogger(__name__)


class _TransformersConfig(BaseModel):
    """The last three would change what the network computes, but not its weights' shapes."""

    model_type: Literal["resnet"]
    layer_type: str
    depths: tuple[int, ...]
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if (self.layer_type, self.depths) not in _NETWORKS:
            raise ValueError(f"it has {self.layer_type} blocks in stages of {self.depths}")
        return self


_COUNTER = "num_batches_tracked"
"""PyTorch's batch norm has it too."""


class ResNets(Family):
    costs = _COSTS
    backbones = tuple(_NETWORKS.values())
    pretrained = {name: f"hf:timm/{name}.a1_in1k" for name in _NETWORKS.values()}  # noqa: RUF012

    def build(self, model: ModelSettings | Network, outputs: int, layers: Any) -> Any:
        module = pkgutil.resolve_name(f"{__name__}.network")  # It needs MindSpore.
        design = module.DESIGNS[model.name]
        return module.ResNet(design, outputs, layers, model.shortcut, model.head_bias)

    def network_on_hub(self, config: dict[str, Any]) -> str | None:
        if config.get("model_type") != "resnet":
            return super().network_on_hub(config)
        known = _TransformersConfig.model_validate(config)
        return _NETWORKS[known.layer_type, known.depths]

    def adopt(self, weights: Weights) -> dict[str, np.ndarray]:
        if any("end_point" in name for name in weights):
            log.warning(
                "The model zoo pads its strided layers on one side. Evaluate or fine-tune this."
            )
        return {
            our_name(name): values
            for name, values in weights.items()
            if not name.endswith(_COUNTER)
        }

    def for_export(self, weights: Weights, kind: str) -> Weights:
        if kind == "ckpt":
            return {mindspore_name(name): values for name, values in weights.items()}
        means = (name for name in weights if name.endswith("running_mean"))
        counters = (name.replace("running_mean", _COUNTER) for name in means)
        return {**weights, **dict.fromkeys(counters, np.array(0, np.int64))}


FAMILIES = (ResNets(),)
