"""Finds the parts that register themselves: readers, families of networks and optimizers."""

import functools
import importlib
import pkgutil
from importlib import metadata
from typing import Any


@functools.cache
def built_in(package: str, attribute: str) -> tuple[Any, ...]:
    """All that the package's modules list under that name."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    return tuple(
        part
        for module in modules
        for part in getattr(importlib.import_module(module.name), attribute, ())
    )


def installed(group: str) -> list[Any]:
    """What other packages have registered as entry points of that group."""
    return [point.load() for point in metadata.entry_points(group=group)]
