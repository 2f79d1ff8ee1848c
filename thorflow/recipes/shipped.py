"""The recipes that come with Thorflow."""

from pathlib import Path

from thorflow.recipes.parse import Assignment, parse_recipe

_SHIPPED = Path(__file__).parents[1] / "deployments" / "recipes"


def shipped_recipes() -> list[str]:
    return sorted(file.stem for file in _SHIPPED.glob("*.yaml"))


def shipped_assignments(recipe: str) -> list[Assignment]:
    return parse_recipe((_SHIPPED / f"{recipe}.yaml").read_bytes(), recipe)
