"""The keywords of the user's functions. No setting gives their types, so YAML does."""

import re
from typing import Any

import yaml

from thorflow.errors import InputError
from thorflow.recipes.keys import ARGUMENT_KEYS

MAX_VALUES = 10_000

# PyYAML reads these as text, as YAML 1.1 did.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_SCALARS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null")}
_DATE = "tag:yaml.org,2002:timestamp"


class Amendment(dict[str, Any]):
    """Sets its keywords, and keeps the others."""


def argument_of(key: str) -> tuple[str, str] | None:
    """`model.args.width` is the keyword `width` of `model.args`."""
    whole, _, keyword = key.rpartition(".")
    return (whole, keyword) if whole in ARGUMENT_KEYS else None


def typed(root: yaml.Node, where: str) -> Any:
    count = 0

    def value_of(node: yaml.Node, above: tuple[yaml.Node, ...]) -> Any:
        nonlocal count
        count += 1
        if count > MAX_VALUES or node in above:  # Aliases can repeat a value without end.
            raise InputError(f"{where}: more than the limit of {MAX_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [value_of(item, (*above, node)) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {
                str(_scalar(name, where)): value_of(item, (*above, node))
                for name, item in node.value
            }
        return _scalar(node, where)

    return value_of(root, ())


def _scalar(node: yaml.Node, where: str) -> Any:
    if node.tag == _DATE:
        return node.value
    if node.tag not in _SCALARS or not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{where}: YAML's tags, merge keys and nested keys are not supported.")
    if node.style is None and _EXPONENT.fullmatch(node.value):
        return float(node.value)
    try:
        return yaml.constructor.SafeConstructor().construct_object(node)
    except (ValueError, KeyError) as error:
        raise InputError(f"{where}: {node.value!r} does not fit its tag.") from error
