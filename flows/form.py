"""The flows' parameters as Prefect's form shows them. The settings check them again."""

from typing import Annotated, Any, Literal

from pydantic import Field

from thorflow.recipes.load import shipped_recipes
from thorflow.settings import BLOCK_NAME, SAFE_NAME, ModelName, OptimizerName, Stage


def _shown(title: str, **schema: Any) -> Any:
    # As part of the schema only, so that a direct call gets Thorflow's own messages.
    return Field(json_schema_extra={"title": title, **schema})


Recipe = Annotated[str, _shown("Recipe", examples=shipped_recipes())]
DataSource = Annotated[str | None, _shown("Images")]
Store = Annotated[str | None, _shown("Store")]
# `-p name=7` arrives as a number.
Name = Annotated[str | int | None, _shown("Model's name", pattern=f"^$|{SAFE_NAME}")]
RunId = Annotated[str | int | None, _shown("Run to continue", pattern=f"^$|{SAFE_NAME}")]
Seed = Annotated[int | None, _shown("Seed", minimum=0, maximum=2**31 - 1)]
Network = Annotated[ModelName | None, _shown("Network")]
Optimizer = Annotated[OptimizerName | None, _shown("Optimizer")]
Epochs = Annotated[float | None, _shown("Epochs", exclusiveMinimum=0, maximum=100_000)]
BatchSize = Annotated[int | None, _shown("Batch size", minimum=1, maximum=1_048_576)]
Device = Annotated[Literal["auto", "Ascend", "GPU", "CPU"] | None, _shown("Device")]
Ranks = Annotated[int | None, _shown("Ranks", minimum=1, maximum=4096)]
Overrides = Annotated[dict[str, Any] | None, _shown("Further settings")]
StartFrom = Annotated[str | None, _shown("Start from weights", examples=["champion"])]
RestartFrom = Annotated[Stage | None, _shown("Restart from")]
SkipUnchanged = Annotated[bool | None, _shown("Skip if unchanged")]
Deadline = Annotated[float | None, _shown("Deadline in minutes", exclusiveMinimum=0)]
Credentials = Annotated[str | None, _shown("Credentials block", pattern=f"^$|{BLOCK_NAME}")]
Model = Annotated[str, _shown("Model", examples=["demo@champion"])]
ValidationSource = Annotated[str, _shown("Images")]
