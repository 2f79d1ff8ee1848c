"""Writes docs/settings.md from the settings' schema: `python scripts/settings_page.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thorflow.recipes.keys import SECTIONS, by_key
from thorflow.settings import Settings

Schema = dict[str, Any]

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_INTRODUCTION = """\
# Settings

These are all the keys that a recipe or `--set` takes. [Usage](usage.md#settings) shows how to write
them. A shipped recipe has values of its own for many. A key whose default is `null` is optional.

    thorflow run demo --set train.epochs=2 --set 'optimizer.rate.drop_at_shares=[0.5, 0.75]'

A few keys also take `auto`, and are then [worked out](finetune.md#what-it-works-out) for you.

`python scripts/settings_page.py` writes this page from `thorflow/settings/`, so make changes there.
"""
_TABLE_HEADER = "| Key | Type or range | Default | Meaning |\n|---|---|---|---|"
_TYPES = {"boolean": "true or false", "string": "text", "integer": "integer", "number": "number"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_SCHEMA = Settings.model_json_schema()
_DEFAULTS = by_key(Settings())


def page() -> str:
    return "\n\n".join([_INTRODUCTION.rstrip(), *_section("", _SCHEMA)]) + "\n"


def _section(key: str, schema: Schema) -> Iterator[str]:
    """Its heading, its table, and then the sections inside it."""
    prefix = f"{key}." if key else ""
    fields = {prefix + name: _resolved(field) for name, field in schema["properties"].items()}
    level = "###" if "." in key else "##"
    yield f"{level} `{key}`" if key else "## At the top"
    if key and "description" in schema:
        yield _description(schema)
    rows = [_row(name, field) for name, field in fields.items() if name not in SECTIONS]
    yield "\n".join([_TABLE_HEADER, *rows])
    for name, field in fields.items():
        if name in SECTIONS:
            yield from _section(name, field)


def _row(key: str, schema: Schema) -> str:
    default = _DEFAULTS[key]
    shown = default if isinstance(default, str) else json.dumps(default)
    cells = [f"`{key}`", _type(schema), f"`{shown}`", _description(schema)]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _type(schema: Schema) -> str:
    schema = _resolved(schema)
    if "anyOf" in schema:
        return " or ".join(_type(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if "const" in schema:
        return f"`{schema['const']}`"
    if "prefixItems" in schema:
        return f"list of {len(schema['prefixItems'])}: {_type(schema['prefixItems'][0])}"
    if schema.get("type") == "array":
        most = f" of at most {schema['maxItems']}" if "maxItems" in schema else ""
        return f"list{most}: {_type(schema['items'])}"
    if schema.get("type") == "object":
        values = schema.get("additionalProperties")
        return f"mapping to {_type(values)}" if isinstance(values, dict) else "mapping"
    bounds = [f"{sign} {schema[name]:,}" for name, sign in _BOUNDS.items() if name in schema]
    return f"{_TYPES.get(schema.get('type'), 'any value')} {' and '.join(bounds)}".strip()


def _resolved(schema: Schema) -> Schema:
    if "$ref" not in schema:
        return schema
    return _SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]] | schema


def _description(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
