"""The flows' parameters as Prefect's form shows them. The settings check them again."""

from typing import Annotated, Any, Literal

from pydantic import Field, GetJsonSchemaHandler

from thorflow.models.family import network_names
from thorflow.recipes.shipped import shipped_recipes
from thorflow.settings import BLOCK_NAME, SAFE_NAME, OptimizerName, Stage
from thorflow.settings.code import FunctionName

Schema = dict[str, Any]

_TABS = {"string": "Text", "integer": "Number", "number": "Number", "boolean": "On or off"}


class _WithoutDefault(Schema):
    """The form opens on the tab that fits a property's default, and else on the first."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "default":
            super().__setitem__(key, value)


class _MayBeEmpty:
    """Shows `X | None` with a box for X. Pydantic's own schema opens on None, which has no box."""

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> Schema:
        *options, null = handler(core)["anyOf"]
        if options[0]["type"] == "object":
            # Inside a tab, an object gets no editor. A property without a type gets one for JSON.
            mapping = _or_refuse({"type": ["object", "null"]}, "A JSON object")
            return _WithoutDefault(mapping)
        tabs = [
            option | {"title": "Choice" if "enum" in option else _TABS[option["type"]]}
            for option in options
        ]
        return _WithoutDefault(anyOf=[*tabs, null | {"title": "Empty"}])


def _shown(title: str, **schema: Any) -> Any:
    # As part of the schema only, so that a direct call gets Thorflow's own messages.
    return Field(json_schema_extra={"title": title, **schema})


def _or_refuse(condition: Schema, in_words: str) -> Schema:
    """Refuses with "`in_words` was expected". A plain `pattern` would quote its expression."""
    return {"if": condition, "else": {"const": in_words}}


_EMPTY = _MayBeEmpty()
_NAME = _or_refuse(
    {"pattern": f"^$|{SAFE_NAME}"},
    "A letter or digit, then up to 99 letters, digits, dots, hyphens or underscores",
)
_BLOCK = _or_refuse(
    {"pattern": f"^$|{BLOCK_NAME}"},
    "The name of a block, as in secret/NAME or aws-credentials/NAME",
)

Recipe = Annotated[str, _shown("Recipe", examples=shipped_recipes())]
DataSource = Annotated[str | None, _EMPTY, _shown("Images")]
Store = Annotated[str | None, _EMPTY, _shown("Store")]
# `-p name=7` arrives as a number.
Name = Annotated[str | int | None, _EMPTY, _shown("Model's name", **_NAME)]
RunId = Annotated[str | int | None, _EMPTY, _shown("Run to continue", **_NAME)]
Seed = Annotated[int | None, _EMPTY, _shown("Seed", minimum=0, maximum=2**31 - 1)]
_NETWORKS = (*network_names(), "wide_deep")
_Name = Literal[_NETWORKS] | FunctionName | None  # type: ignore[valid-type]
Network = Annotated[_Name, _EMPTY, _shown("Network")]
Optimizer = Annotated[OptimizerName | None, _EMPTY, _shown("Optimizer")]
Epochs = Annotated[float | None, _EMPTY, _shown("Epochs", exclusiveMinimum=0, maximum=100_000)]
BatchSize = Annotated[int | None, _EMPTY, _shown("Batch size", minimum=1, maximum=1_048_576)]
Device = Annotated[Literal["auto", "Ascend", "GPU", "CPU"] | None, _EMPTY, _shown("Device")]
Ranks = Annotated[int | None, _EMPTY, _shown("Ranks", minimum=1, maximum=4096)]
Overrides = Annotated[dict[str, Any] | None, _EMPTY, _shown("Further settings")]
StartFrom = Annotated[str | None, _EMPTY, _shown("Start from weights", examples=["champion"])]
RestartFrom = Annotated[Stage | None, _EMPTY, _shown("Restart from")]
SkipUnchanged = Annotated[bool | None, _EMPTY, _shown("Skip if unchanged")]
Deadline = Annotated[float | None, _EMPTY, _shown("Deadline in minutes", exclusiveMinimum=0)]
Credentials = Annotated[str | None, _EMPTY, _shown("Credentials block", **_BLOCK)]
SettingsOf = Annotated[str | None, _EMPTY, _shown("Keep the settings of")]
Model = Annotated[str, _shown("Model", examples=["demo@champion"])]
ValidationSource = Annotated[str, _shown("Images")]
ModelName = Annotated[str, _shown("Model's name")]
Version = Annotated[int | None, _EMPTY, _shown("Version", minimum=1)]
Reason = Annotated[str, _shown("Why", minLength=1, maxLength=1000)]
Lift = Annotated[bool, _shown("Only lift the hold")]


def typed(value: Any) -> Any:
    """The form's boxes take Enter as part of the text."""
    return value.strip("\r\n") if isinstance(value, str) else value
