"""Parameter names as other libraries write them."""

import re
from collections.abc import Callable, Sequence

Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]
_WRAPPERS = r"^((module|model|_orig_mod|network|_network|backbone|_backbone)\.)+"


def renamed(name: str, rules: Rules) -> str:
    """Without what training scripts put in front, and after each substitution in turn."""
    name = re.sub(_WRAPPERS, "", name)
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name
