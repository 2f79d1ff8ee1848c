"""Checksums of the user's Python, found by following its imports without running any of it."""

import ast
import socket
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from thorflow.errors import InputError
from thorflow.settings import Settings
from thorflow.settings.stored import functions_of
from thorflow.storage.document import digest, sha256

Sources = dict[str, str]
"""A checksum for each module of the user's, and one for each installed package that they import."""

# A model's provenance has these.
_RECORDED = {"mindspore", "numpy", "thorflow", *sys.stdlib_module_names}
_INSTALLED = {"site-packages", "dist-packages"}


def sources_of(settings: Settings) -> Sources:
    sources: Sources = {}
    for function in functions_of(settings).values():
        place = function.partition(":")[0]
        if place.endswith(".py"):
            if not (file := Path(place)).is_file():
                raise InputError(f"{socket.gethostname()} has no file {place}, for {function}.")
            _add_file(sources, file.stem, "", file, [str(file.parent)])
        elif _find_top(place.partition(".")[0], []):
            _add_module(sources, place, [])
        else:
            raise InputError(
                f"{socket.gethostname()} has no module {place}, for {function}. Install it, or "
                "name a file, as in mine.py:build."
            )
    return sources


def changed_sources(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))


def require_sources(settings: Settings, expected: Mapping[str, str]) -> None:
    if changed := changed_sources(expected, sources_of(settings)):
        raise InputError(
            f"On {socket.gethostname()}, the source of {', '.join(changed)} is not what the run "
            "began with. Every node needs the same, and it must stay so while graphs are compiled."
        )


def _add_module(sources: Sources, module: str, folders: list[str]) -> None:
    """With the packages above it, which Python runs first."""
    top, *below = module.split(".")
    spec = None if top in _RECORDED else _find_top(top, folders)
    if spec and spec.origin and _INSTALLED & set(Path(spec.origin).parts):
        if top not in sources:
            sources[top] = _installed_checksum(Path(spec.origin))
        return
    while spec:
        if spec.origin and spec.origin.endswith(".py"):
            _add_file(sources, spec.name, spec.parent or "", Path(spec.origin), folders)
        if not (below and spec.submodule_search_locations):
            return
        spec = _find_below(spec, below.pop(0))


def _find_top(name: str, folders: list[str]) -> ModuleSpec | None:
    return PathFinder.find_spec(name, folders) or find_spec(name)


def _find_below(package: ModuleSpec, name: str) -> ModuleSpec | None:
    # Under its whole name, a folder without __init__.py would need its parent imported.
    found = PathFinder.find_spec(name, list(package.submodule_search_locations or ()))
    if found is None:
        return None
    spec = ModuleSpec(f"{package.name}.{name}", None, origin=found.origin)
    spec.submodule_search_locations = found.submodule_search_locations
    return spec


def _add_file(sources: Sources, module: str, package: str, file: Path, folders: list[str]) -> None:
    name = module.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")
    text = file.read_bytes()
    if name in sources:
        if sources[name] != sha256(text):
            raise InputError(f"Two different files are called {name}. Rename {file}.")
        return
    sources[name] = sha256(text)
    for imported in _imports(text, package):
        _add_module(sources, imported, folders)


def _imports(text: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # Importing it will show that, with its traceback.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (
            not node.level or (package and node.level <= len(package.split(".")))
        ):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _installed_checksum(origin: Path) -> str:
    files = origin.parent.rglob("*.py") if origin.name == "__init__.py" else [origin]
    return digest(
        {str(file.relative_to(origin.parent)): sha256(file.read_bytes()) for file in files}
    )
