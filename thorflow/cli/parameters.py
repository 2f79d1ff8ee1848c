"""The arguments and options that several commands share."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from thorflow.cli import completion
from thorflow.settings import Settings

DEFAULT_STORE = Settings().store
RECIPE_HELP = f"A YAML file, or one of {', '.join(completion.recipes())}."
MODEL_HELP = "NAME@latest, NAME@champion, NAME@VERSION, or the URL of a version."

Model = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, autocompletion=completion.models)]
Store = Annotated[str, Option(metavar="URL", help="The folder or URL of the store.")]
Device = Annotated[Literal["auto", "Ascend", "GPU", "CPU"], Option(help="Where the model runs.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Verbose = Annotated[bool, Option("--verbose", help="Show MindSpore's and Prefect's logs.")]


def set_option(examples: str) -> Any:
    return Option(
        "--set",
        metavar="KEY=VALUE",
        help=f"Change one setting, such as {examples}. May be repeated.",
        autocompletion=completion.setting_keys,
    )
