"""Functions for `model.name` that return MindCV's networks as they are."""

from typing import Any

import mindcv
from mindcv.models.vit import VisionTransformer
from mindspore import nn


def named(outputs: int, name: str, **arguments: Any) -> nn.Cell:
    return mindcv.create_model(name, num_classes=outputs, **arguments)


def vit(outputs: int, **arguments: Any) -> nn.Cell:
    """MindCV has names only for large ones."""
    return VisionTransformer(num_classes=outputs, **arguments)
