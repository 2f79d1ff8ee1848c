"""Parameter names as others write them. Ours are torchvision's."""

import re

from thorflow.models.renaming import Rules, renamed

_TRANSFORMERS_BLOCK = r"^resnet\.encoder\.stages\.(\d)\.layers\."
_TO_OURS: Rules = [
    # Transformers counts from 0.
    (r"^resnet\.embedder\.embedder\.convolution", "conv1"),
    (r"^resnet\.embedder\.embedder\.normalization", "bn1"),
    (_TRANSFORMERS_BLOCK, lambda match: f"layer{int(match[1]) + 1}."),
    (r"\.layer\.(\d)\.convolution", lambda match: f".conv{int(match[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda match: f".bn{int(match[1]) + 1}"),
    (r"\.shortcut\.convolution", ".downsample.0"),
    (r"\.shortcut\.normalization", ".downsample.1"),
    (r"^classifier\.1\.", "fc."),
    (r"\.down_sample(_layer)?\.", ".downsample."),
    (r"^(end_point|classifier)\.", "fc."),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"\.moving_mean$", ".running_mean"),
    (r"\.moving_variance$", ".running_var"),
]
_NORM_IN_MINDSPORE = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def our_name(name: str) -> str:
    return renamed(name, _TO_OURS)


def mindspore_name(name: str) -> str:
    """As in a network of `nn.BatchNorm2d` layers."""
    layer, _, kind = name.rpartition(".")
    return f"{layer}.{_NORM_IN_MINDSPORE[kind]}" if re.search(r"(bn\d|\.1)$", layer) else name
