"""A command line that has been understood, and not yet carried out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thorflow.cli.terminal import Terminal


@dataclass(frozen=True)
class Invocation:
    """Typer's commands only return one, since typer would give Ctrl-C an exit status of its own."""

    execute: Callable[[Terminal], dict[str, Any]]
    summarise: Callable[[dict[str, Any]], str]
    as_json: bool
    verbose: bool
