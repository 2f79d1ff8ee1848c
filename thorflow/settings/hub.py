"""How a setting names a model on the Hugging Face hub."""

import hashlib
import re
from typing import NamedTuple

from thorflow.errors import InputError

PREFIX = "hf:"
_FORM = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:@([\w./-]+))?", re.ASCII)
_LONGEST_NAME = 100


class HubName(NamedTuple):
    repository: str
    revision: str | None

    def __str__(self) -> str:
        return PREFIX + "@".join(filter(None, self))

    @property
    def stored_as(self) -> str:
        """The name of its copy among a store's models. The hub allows no `--` in a name."""
        name = re.sub("[:/@]", "--", str(self))
        if len(name) <= _LONGEST_NAME:
            return name
        return name[: _LONGEST_NAME - 16] + hashlib.sha256(name.encode()).hexdigest()[:16]


def hub_name(text: str | None) -> HubName | None:
    """None if it names something else. hf:// is a URL, which fsspec reads."""
    if text is None or not text.startswith(PREFIX) or text.startswith("hf://"):
        return None
    if not (match := _FORM.fullmatch(text)):
        raise InputError(f"{text} should be hf:OWNER/MODEL or hf:OWNER/MODEL@REVISION.")
    return HubName(match[1], match[2])
