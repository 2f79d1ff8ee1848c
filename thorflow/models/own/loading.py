"""Calls the function that a recipe names. Nothing that was read from a store may reach this."""

import contextlib
import copy
import importlib
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from mindspore import nn

from thorflow.cluster.out_of_memory import sign_of
from thorflow.errors import InputError, ThorflowError

_PLUMBING = (
    f"{Path(__file__).parents[2]}/",
    "<frozen ",
    contextlib.__file__,
    importlib.__file__,
)


def call_builder(name: str, outputs: int, arguments: Mapping[str, Any]) -> nn.Cell:
    place, _, function = name.partition(":")
    with blamed_on(name):
        module = (
            _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        )
        if not hasattr(module, function):
            raise InputError(f"{place} has no function {function}.")
        cell = getattr(module, function)(outputs=outputs, **copy.deepcopy(arguments))
    if not isinstance(cell, nn.Cell):
        raise InputError(f"{name} must return an nn.Cell, not {type(cell).__name__}.")
    return cell


@contextlib.contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Makes a failure an InputError, which is not retried, with the user's own traceback."""
    try:
        yield
    except ThorflowError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, Exception) and sign_of(error):
            raise
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [
            frame for frame in shown.stack if not frame.filename.startswith(_PLUMBING)
        ]
        text = "".join(shown.format()).rstrip()
        raise InputError(f"{name} failed:\n{text}") from error


def _import_file(file: Path) -> ModuleType:
    """As Python runs a script, its folder is searched first, so it can import its neighbours."""
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    if not file.stem.isidentifier():
        raise InputError(f"Python can't import {file}. Give it a name such as my_network.py.")
    module = importlib.import_module(file.stem)
    if not (module.__file__ and file.samefile(module.__file__)):
        raise InputError(f"Python already has another module called {file.stem}. Rename {file}.")
    return module
