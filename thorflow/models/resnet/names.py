"""Parameter names as others write them. Ours are torchvision's."""

import re

_WRAPPERS = r"^((module|model|_orig_mod|network|_network|backbone|_backbone)\.)+"
_TO_OURS = [
    (_WRAPPERS, ""),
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
    for pattern, replacement in _TO_OURS:
        name = re.sub(pattern, replacement, name)
    return name


def mindspore_name(name: str) -> str:
    """As in a network of `nn.BatchNorm2d` layers."""
    layer, _, kind = name.rpartition(".")
    return f"{layer}.{_NORM_IN_MINDSPORE[kind]}" if re.search(r"(bn\d|\.1)$", layer) else name
