"""YAML and overrides as assignments to dotted keys, each knowing where it was written.

Every value stays text until the settings give it a type. YAML's own guesses would read `1e-3` as
text and the name `007` as a number.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from thorflow.errors import InputError
from thorflow.recipes.arguments import Amendment, argument_of, typed
from thorflow.recipes.keys import (
    ARGUMENT_KEYS,
    KEYS,
    MAPPING_KEYS,
    SECTIONS,
    TEXT_KEYS,
    describe_unknown,
)
from thorflow.storage.urls import refuse_credentials

MAX_BYTES = 64 * 1024
MAX_DEPTH = 8

_NULL = "tag:yaml.org,2002:null"
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp")
}

Value = str | list[str | None] | dict[Any, Any] | None


class Assignment(NamedTuple):
    key: str
    value: Value
    origin: str


def parse_recipe(document: bytes, file: str) -> list[Assignment]:
    root = _compose(document, file, numbered=True)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{file} must hold settings as `key: value` lines.")
    return list(_assignments("", root, file, numbered=True, seen={}))


def parse_overrides(overrides: Mapping[str, Any], prefix: str = "") -> Iterator[Assignment]:
    """A value is a Python value, or text as after the `=` of `--set`."""
    for name, value in overrides.items():
        key = f"{prefix}{name}"
        origin = f"Override of {key}"
        if key not in KEYS and not argument_of(key):
            raise InputError(f"Overrides: {describe_unknown(key)}")
        if key in SECTIONS and isinstance(value, Mapping):
            yield from parse_overrides(value, f"{key}.")
        elif key in ARGUMENT_KEYS and isinstance(value, Mapping):
            yield Assignment(key, dict(value), origin)
        elif key in TEXT_KEYS and isinstance(value, str | int | float):
            yield Assignment(key, str(value), origin)
        else:
            try:
                text = value if isinstance(value, str) else yaml.safe_dump(value, sort_keys=False)
            except (yaml.YAMLError, RecursionError) as error:
                raise InputError(f"{origin}: the value is not a number, text or list.") from error
            node = _compose(text, origin, numbered=False)
            if node is None:
                raise InputError(f"{origin}: the value is empty.")
            yield from _assignments(key, node, origin, numbered=False, seen={})


def parse_assignments(assignments: list[str]) -> dict[str, str]:
    """From the arguments of `--set`."""
    overrides: dict[str, str] = {}
    for assignment in assignments:
        refuse_credentials(assignment, "A --set argument")
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set KEY=VALUE.")
        # A repeated key counts where it came last.
        overrides.pop(key.strip(), None)
        overrides[key.strip()] = value
    return overrides


def _compose(document: bytes | str, source: str, *, numbered: bool) -> yaml.Node | None:
    if len(document) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES // 1024} KiB.")
    try:
        depth = 0
        for event in yaml.parse(document, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                where = _place(source, event.start_mark, numbered)
                raise InputError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels.")
        return yaml.compose(document, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        where = _place(source, error.problem_mark, numbered)
        raise InputError(f"{where}: not valid YAML: {problem}.") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source} is not UTF-8 text (at position {error.position}).") from error


def _assignments(
    key: str, node: yaml.Node, source: str, *, numbered: bool, seen: dict[str, str]
) -> Iterator[Assignment]:
    where = _place(source, node.start_mark, numbered)
    if key in ARGUMENT_KEYS:
        yield Assignment(key, {} if node.tag == _NULL else typed(node, where), where)
    elif argument := argument_of(key):
        whole, keyword = argument
        yield Assignment(whole, Amendment({keyword: typed(node, where)}), where)
    elif key in MAPPING_KEYS and isinstance(node, yaml.MappingNode):
        pairs = {_scalar(key, a, where): _scalar(key, b, where) for a, b in node.value}
        yield Assignment(key, pairs, where)
    elif key not in SECTIONS:
        items = node.value if isinstance(node, yaml.SequenceNode) else None
        if items is None:
            yield Assignment(key, _scalar(key, node, where), where)
        else:
            yield Assignment(key, [_scalar(key, item, where) for item in items], where)
    elif isinstance(node, yaml.MappingNode):
        names = set()
        for name, child in node.value:
            where = _place(source, name.start_mark, numbered)
            child_key = f"{key}.{_scalar('a key', name, where)}".removeprefix(".")
            if child_key not in KEYS and not argument_of(child_key):
                raise InputError(f"{where}: {describe_unknown(child_key)}")
            if child_key in names or (child_key in seen and child_key not in SECTIONS):
                raise InputError(f"{where}: {child_key} is set twice, first at {seen[child_key]}.")
            names.add(child_key)
            seen[child_key] = where
            yield from _assignments(child_key, child, source, numbered=numbered, seen=seen)
    elif node.tag != _NULL:
        example = next(known for known in KEYS if known.startswith(f"{key}."))
        raise InputError(f"{where}: {key} is a group of settings, such as {example}.")


def _scalar(key: str, node: yaml.Node, where: str) -> str | None:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{where}: {key} takes a plain value, not a nested one.")
    if node.tag not in _STANDARD_TAGS:
        raise InputError(f"{where}: YAML's tags and merge keys are not supported.")
    return None if node.tag == _NULL else node.value


def _place(source: str, mark: Any, numbered: bool) -> str:
    return f"{source}, line {mark.line + 1}" if numbered and mark else source
