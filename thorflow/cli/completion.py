"""What the shell offers at Tab. Typer keeps the offers that begin with what was typed.

Each Tab starts a process, so this reads names from folders, and imports no data or store code.
"""

from pathlib import Path

from typer import Context

from thorflow.recipes.keys import KEYS, SECTIONS

_RECIPES = Path(__file__).parents[1] / "deployments" / "recipes"


def recipes() -> list[str]:
    return sorted(file.stem for file in _RECIPES.glob("*.yaml"))


def networks() -> list[str]:
    from thorflow.models.family import network_names  # It loads NumPy.

    return network_names()


def setting_keys() -> list[str]:
    return [f"{key}=" for key in KEYS if key not in SECTIONS]


def model_names(context: Context) -> list[str]:
    """Only of a store on disk. A URL names no folder here, so it gives none."""
    store = Path(context.params["store"]).expanduser()
    return sorted(folder.name for folder in store.glob("models/*/"))


def models(context: Context) -> list[str]:
    return [f"{name}@{alias}" for name in model_names(context) for alias in ("champion", "latest")]
