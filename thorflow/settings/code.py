"""How a setting names a function of the user's: FILE.py:FUNCTION or MODULE:FUNCTION."""

import os
import re
from typing import Annotated

from pydantic import Field

FUNCTION = r"^([^:]+\.py|[A-Za-z_]\w*(\.[A-Za-z_]\w*)*):[A-Za-z_]\w*$"
FunctionName = Annotated[str, Field(pattern=FUNCTION)]
ARGUMENTS_OF = {"model.name": "model.args", "train.loss": "train.loss_args"}
"""The keys that may name a function, and the keys of their arguments."""


def names_function(value: object) -> bool:
    return isinstance(value, str) and re.match(FUNCTION, value) is not None


def with_absolute_file(name: str) -> str:
    place, _, function = name.partition(":")
    if not (names_function(name) and place.endswith(".py")):
        return name
    return f"{os.path.abspath(os.path.expanduser(place))}:{function}"


def without_folder(name: str) -> str:
    """A file may move, since its contents are compared instead."""
    return os.path.basename(name)
