"""The shipped prefect.yaml, with what `thorflow serve` was given."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from thorflow.errors import InputError
from thorflow.recipes.load import load_settings, require_source
from thorflow.recipes.parse import parse_assignments
from thorflow.recipes.shipped import shipped_recipes
from thorflow.storage.urls import absolute

_SHIPPED = Path(__file__).parents[1] / "deployments" / "prefect.yaml"


@dataclass(frozen=True)
class DeploymentOptions:
    recipe: str | None
    assignments: list[str]
    cron: str | None
    timezone: str | None
    notify: str | None
    notify_after_hours: int | None
    file: str | None
    """The user's own prefect.yaml, which takes the place of all the others."""


def definitions(options: DeploymentOptions) -> bytes:
    overrides = parse_assignments(options.assignments)
    if options.file:
        return _users_own(options.file, options)
    recipe = options.recipe or "demo"
    settings = load_settings(recipe, overrides)
    require_source(settings)
    if settings.run_id:
        raise InputError("run_id is set, so every run would continue the same one. Remove it.")
    recipe = recipe if recipe in shipped_recipes() else absolute(recipe)
    if "{{" in f"{recipe} {overrides} {os.getcwd()}":
        raise InputError("Prefect would read {{ in a path or setting as a template. Avoid it.")

    document = yaml.safe_load(_SHIPPED.read_bytes())
    (automations,) = document["push"][0].values()
    (working_directory,) = document["pull"][0].values()
    automations |= _given(notify=options.notify, notify_after_hours=options.notify_after_hours)
    working_directory["directory"] = os.getcwd()
    for deployment in document["deployments"]:
        if "recipe" in deployment.get("parameters", {}):
            deployment["parameters"] |= {"recipe": recipe, "overrides": overrides}
        else:
            keys = {"store", "credentials"}
            keys |= {"name"} if "aliases" in deployment["entrypoint"] else set()
            deployment["parameters"] = settings.model_dump(include=keys, exclude_none=True)
        for schedule in deployment.get("schedules", []):
            schedule |= _given(cron=options.cron, timezone=options.timezone)
            _check_schedule(schedule["cron"], schedule["timezone"])
    return yaml.safe_dump(document).encode()


def _users_own(file: str, options: DeploymentOptions) -> bytes:
    replaced = {
        "--recipe": options.recipe,
        "--set": options.assignments,
        "--cron": options.cron,
        "--timezone": options.timezone,
        "--notify": options.notify,
        "--notify-after-hours": options.notify_after_hours,
    }
    if flags := [flag for flag, value in replaced.items() if value]:
        raise InputError(f"--deployments takes the place of {' and '.join(flags)}. Give either.")
    try:
        document = Path(file).read_bytes()
        yaml.safe_load(document)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Can't read {file}: {error}") from error
    return document


def _given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _check_schedule(cron: str, timezone: str) -> None:
    from prefect.client.schemas.schedules import CronSchedule

    try:
        CronSchedule(cron=cron)
    except ValueError as error:
        raise InputError(f"--cron {cron!r} is not a cron line, such as '0 2 * * *'.") from error
    try:
        CronSchedule(cron=cron, timezone=timezone)
    except ValueError as error:
        raise InputError(f"--timezone {timezone!r} is not a name such as Europe/Paris.") from error
