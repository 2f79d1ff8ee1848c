"""Vision transformers and DINOv2: their names and costs, and Transformers' names for weights."""

import logging
import pkgutil
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from thorflow.models.family import Family, FineTuning, Weights
from thorflow.models.renaming import Rules, renamed
from thorflow.records.model import Network
from thorflow.settings import ModelSettings

log = logging.getLogger(__name__)


class Transformer(NamedTuple):
    width: int
    patch: int
    grid: int
    """The side of the table of positions, in patches."""
    is_dinov2: bool
    """It scales each branch, and its head also takes the mean of the patches."""
    depth: int = 12


HEAD_WIDTH = 64
DESIGNS = {
    "vit_tiny_patch16_224": Transformer(192, 16, 14, False),
    "vit_small_patch16_224": Transformer(384, 16, 14, False),
    "vit_base_patch16_224": Transformer(768, 16, 14, False),
    "vit_small_patch14_dinov2": Transformer(384, 14, 37, True),
    "vit_base_patch14_dinov2": Transformer(768, 14, 37, True),
}
_FROM_TRANSFORMERS: Rules = [
    (r"^(vit|dinov2)\.", ""),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.attention\.output\.dense", ".attn.proj"),
    (r"\.layernorm_before", ".norm1"),
    (r"\.layernorm_after", ".norm2"),
    (r"\.intermediate\.dense", ".mlp.fc1"),
    (r"\.output\.dense", ".mlp.fc2"),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"^layernorm", "norm"),
    (r"^classifier", "head"),
]


class _TransformersConfig(BaseModel):
    model_type: Literal["vit", "dinov2"]
    hidden_size: int
    patch_size: int
    image_size: int
    num_attention_heads: int
    num_hidden_layers: int
    hidden_act: Literal["gelu"] = "gelu"
    use_swiglu_ffn: Literal[False] = False


class VisionTransformers(Family):
    costs = {  # noqa: RUF012
        "vit_tiny_patch16_224": 25e3, "vit_small_patch16_224": 92e3, "vit_base_patch16_224": 350e3,
        "vit_small_patch14_dinov2": 122e3, "vit_base_patch14_dinov2": 461e3,
    }  # fmt: skip
    backbones = tuple(DESIGNS)
    head = "head"
    least_size = 16
    fine_tuning = FineTuning(rate=0.0005, frozen_stages=3, size=224, trust_ratio=1)
    pretrained = {  # noqa: RUF012
        "vit_small_patch14_dinov2": "hf:facebook/dinov2-small",
        "vit_base_patch14_dinov2": "hf:facebook/dinov2-base",
        "vit_base_patch16_224": "hf:google/vit-base-patch16-224",
    }

    def build(self, model: ModelSettings | Network, outputs: int, layers: Any) -> Any:
        network = pkgutil.resolve_name(f"{__name__}.network:VisionTransformer")  # MindSpore
        return network(DESIGNS[model.name], outputs, layers, model.head_bias)

    def network_on_hub(self, config: dict[str, Any]) -> str | None:
        if config.get("model_type") not in ("vit", "dinov2"):
            # timm's mean of the patches has the same weights, and other results.
            has_class_token = config.get("global_pool", "token") == "token"
            return super().network_on_hub(config) if has_class_token else None
        given = _TransformersConfig.model_validate(config)
        shape = Transformer(
            given.hidden_size,
            given.patch_size,
            given.image_size // max(1, given.patch_size),
            given.model_type == "dinov2",
            given.num_hidden_layers,
        )
        if given.num_attention_heads * HEAD_WIDTH != given.hidden_size:
            return None
        return next((name for name, design in DESIGNS.items() if design == shape), None)

    def adopt(self, weights: Weights) -> dict[str, np.ndarray]:
        found = {renamed(name, _FROM_TRANSFORMERS): values for name, values in weights.items()}
        for name in [name for name in found if ".attn.query." in name]:
            parts = [name.replace("query", part) for part in ("query", "key", "value")]
            if set(parts) <= found.keys():
                found[name.replace("query", "qkv")] = np.concatenate(list(map(found.pop, parts)))
        width = len(found.get("norm.weight", ()))
        inputs = width * (2 if "blocks.0.ls1.gamma" in found else 1)
        if "head.weight" not in found:
            log.info("It has no last layer, so it gets one of zeros. It is for fine-tuning.")
        head = found.get("head.weight", np.zeros((2, inputs), np.float32))
        # A head of timm's takes only the class token.
        is_narrow = head.ndim == 2 and head.shape[1] == width
        found["head.weight"] = np.pad(head, ((0, 0), (0, inputs - width))) if is_narrow else head
        return found


FAMILIES = (VisionTransformers(),)
