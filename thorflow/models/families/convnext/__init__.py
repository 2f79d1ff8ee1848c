"""ConvNeXts: their names and costs, and Transformers' names for their weights."""

import pkgutil
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from thorflow.models.family import Family, FineTuning, Weights
from thorflow.models.renaming import Rules, renamed
from thorflow.records.model import Network
from thorflow.settings import ModelSettings


class Stages(NamedTuple):
    depths: tuple[int, ...]
    widths: tuple[int, ...]


DESIGNS = {
    "convnext_nano": Stages((2, 2, 8, 2), (80, 160, 320, 640)),
    "convnext_tiny": Stages((3, 3, 9, 3), (96, 192, 384, 768)),
    "convnext_small": Stages((3, 3, 27, 3), (96, 192, 384, 768)),
    "convnext_base": Stages((3, 3, 27, 3), (128, 256, 512, 1024)),
}
_FROM_TRANSFORMERS: Rules = [
    (r"^convnext\.", ""),
    (r"^embeddings\.patch_embeddings", "stem.0"),
    (r"^embeddings\.layernorm", "stem.1"),
    (r"^encoder\.", ""),
    (r"\.downsampling_layer\.", ".downsample."),
    (r"\.layers\.", ".blocks."),
    (r"\.dwconv\.", ".conv_dw."),
    (r"\.layernorm\.", ".norm."),
    (r"\.pwconv", ".mlp.fc"),
    (r"\.layer_scale_parameter$", ".gamma"),
    (r"^layernorm", "head.norm"),
    (r"^classifier", "head.fc"),
]


class _TransformersConfig(BaseModel):
    depths: tuple[int, ...] = (3, 3, 9, 3)
    hidden_sizes: tuple[int, ...] = (96, 192, 384, 768)
    hidden_act: Literal["gelu"] = "gelu"


class ConvNeXts(Family):
    costs = {  # noqa: RUF012
        "convnext_nano": 49e3, "convnext_tiny": 89e3, "convnext_small": 173e3,
        "convnext_base": 306e3,
    }  # fmt: skip
    backbones = tuple(DESIGNS)
    head = "head.fc"
    least_size = 32
    fine_tuning = FineTuning(rate=0.0005, frozen_stages=3, size=224, trust_ratio=2)
    pretrained = {name: f"hf:timm/{name}.in12k_ft_in1k" for name in list(DESIGNS)[:3]}  # noqa: RUF012

    def build(self, model: ModelSettings | Network, outputs: int, layers: Any) -> Any:
        network = pkgutil.resolve_name(f"{__name__}.network:ConvNeXt")  # It needs MindSpore.
        return network(DESIGNS[model.name], outputs, layers, model.head_bias)

    def network_on_hub(self, config: dict[str, Any]) -> str | None:
        if config.get("model_type") != "convnext":
            return super().network_on_hub(config)
        given = _TransformersConfig.model_validate(config)
        stages = Stages(given.depths, given.hidden_sizes)
        return next((name for name, design in DESIGNS.items() if design == stages), None)

    def adopt(self, weights: Weights) -> dict[str, np.ndarray]:
        """timm's smaller networks hold their linear layers as 1×1 convolutions."""
        return {
            renamed(name, _FROM_TRANSFORMERS): values.squeeze() if ".mlp." in name else values
            for name, values in weights.items()
        }


FAMILIES = (ConvNeXts(),)
