"""`thorflow run --dry-run`."""

import yaml

from thorflow.cli.classic import ClassicFlags
from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.recipes.load import load_settings
from thorflow.recipes.parse import parse_assignments


def dry_run(
    recipe: str | None, assignments: list[str], flags: ClassicFlags, terminal: Terminal
) -> Result:
    overrides = flags.overrides() | parse_assignments(assignments)
    settings = load_settings(flags.recipe(recipe), overrides)
    return {"settings": settings.model_dump(mode="json")}


def summary(result: Result) -> str:
    return yaml.safe_dump(result["settings"], sort_keys=False).rstrip()
