"""A shipped recipe or a YAML file, with overrides that change only the keys they name."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from thorflow.data.builtin import absolute_source
from thorflow.errors import InputError
from thorflow.recipes.arguments import Amendment
from thorflow.recipes.defaults import default_optimizer, first_weights_given
from thorflow.recipes.keys import (
    AUTO,
    FROM_DATA,
    FROM_PARENT,
    FROM_SEARCH,
    MAPPING_KEYS,
    NORMALIZATION,
    by_key,
)
from thorflow.recipes.parse import MAX_BYTES, Assignment, parse_overrides, parse_recipe
from thorflow.recipes.shipped import shipped_assignments, shipped_recipes
from thorflow.settings import Settings
from thorflow.settings.code import ARGUMENTS_OF, with_absolute_file
from thorflow.settings.hub import hub_name
from thorflow.settings.stored import functions_of
from thorflow.storage.urls import absolute, locate, refuse_credentials
from thorflow.workloads.catalog import refuse_settings_of_others, workload_of

_RESOLVERS: dict[str, Callable[[str], str]] = {
    "store": absolute,
    "data.source": absolute_source,
    **dict.fromkeys(ARGUMENTS_OF, with_absolute_file),
}
_PLAINER = {
    "string_pattern_mismatch": "it must start with a letter or digit, and hold at most 100 "
    "letters, digits, dots, hyphens and underscores",
    "tuple_type": "it must be a list, such as [1, 2]",
    "missing": "the list is too short",
}


def load_settings(recipe: str | None, *overrides: Mapping[str, Any]) -> Settings:
    """Later overrides win. Relative paths become absolute, from the working directory."""
    return load_with_defaults(recipe, *overrides)[0]


def load_with_defaults(
    recipe: str | None, *overrides: Mapping[str, Any]
) -> tuple[Settings, set[str]]:
    """Also the keys that the default optimizer has set."""
    settings, defaults = _load(recipe, *overrides)
    refuse_settings_of_others(settings)
    return settings, defaults


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    return _load(None, by_key(settings), values)[0] if values else settings


def _load(recipe: str | None, *overrides: Mapping[str, Any]) -> tuple[Settings, set[str]]:
    written = [] if recipe is None else _assignments_of(recipe)
    assignments = list(written)
    for mapping in overrides:
        assignments += parse_overrides(mapping)
    for key, value, origin in assignments:
        refuse_credentials(str(value), f"{origin}: {key}")
    final = _last_of_each(assignments)
    for key, resolve in _RESOLVERS.items():
        if key in final and isinstance(url := final[key].value, str):
            try:
                final[key] = final[key]._replace(value=resolve(url))
            except InputError as error:
                raise InputError(f"{final[key].origin}: {error}") from error
    automatic = _automatic_keys(final)
    network = {key: final[key] for key in {"workload", "model.name"} & (final.keys() - automatic)}
    defaults = default_optimizer(final, _validate(network))
    final |= defaults
    automatic = _automatic_keys(final)
    settings = _validate({key: each for key, each in final.items() if key not in automatic})
    automatic |= set(workload_of(settings).planner.automatic) - final.keys()
    settings = settings.with_automatic(automatic)
    if settings.exchange.scale_up and "train.batch_size" in automatic:
        raise InputError("exchange.scale_up needs a train.batch_size that is not auto.")
    workload_of(settings).check(settings)
    settings = settings.model_copy(update={"store": absolute(settings.store)})
    if recipe is not None and recipe not in shipped_recipes():
        _refuse_code_of_the_store(settings, recipe, {each.origin for each in written}, final)
    return settings, set(defaults)


def _automatic_keys(final: dict[str, Assignment]) -> set[str]:
    keys = {
        key
        for key in (*FROM_SEARCH, *FROM_PARENT, *FROM_DATA)
        if key in final and str(final[key].value).lower() == AUTO
    }
    first = first_weights_given(final)
    if hub_name(first) or first == AUTO:
        keys |= {"model.name", *NORMALIZATION} - final.keys()
    elif "model.name" in keys:
        keys |= set(NORMALIZATION) - final.keys()
    return keys


def _last_of_each(assignments: list[Assignment]) -> dict[str, Assignment]:
    final: dict[str, Assignment] = {}
    for key, value, origin in assignments:
        if isinstance(value, Amendment):
            before = final[key].value if key in final else {}
            value = before | value if isinstance(before, dict) else before
        final[key] = Assignment(key, value, origin)
    return final


def _refuse_code_of_the_store(
    settings: Settings, recipe: str, its_lines: set[str], final: dict[str, Assignment]
) -> None:
    """Whoever can write to a store must not get to run code by that."""
    if absolute(recipe).startswith(settings.store.rstrip("/") + "/"):
        for key in functions_of(settings):
            if final[key].origin in its_lines:
                raise InputError(
                    f"{final[key].origin}: a recipe inside the store may not name code. "
                    f"Keep it elsewhere, or give {key} as an override."
                )


def require_source(settings: Settings) -> str:
    if settings.data.source is None:
        hint = workload_of(settings).source_hint
        raise InputError(f"The recipe does not say where the data is. {hint}")
    return settings.data.source


def _assignments_of(recipe: str) -> list[Assignment]:
    if recipe in shipped_recipes():
        return shipped_assignments(recipe)
    return parse_recipe(_read(recipe), recipe)


def _read(recipe: str) -> bytes:
    filesystem, path = locate(recipe)
    try:
        with filesystem.open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"{recipe!r} is neither a readable file nor a shipped recipe "
            f"({', '.join(shipped_recipes())})."
        ) from error


def _validate(assignments: dict[str, Assignment]) -> Settings:
    tree: dict[str, Any] = {}
    for key, value, _ in assignments.values():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        problems = (_describe(problem, assignments) for problem in error.errors())
        raise InputError("\n".join(list(dict.fromkeys(problems))[:10])) from error


def _describe(problem: Mapping[str, Any], assignments: dict[str, Assignment]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    key = next((whole for whole in MAPPING_KEYS if key.startswith(f"{whole}.")), key)
    reason = _PLAINER.get(problem["type"]) or problem["msg"].replace("Input should", "it should")
    if key == "cluster.nodes.hosts" and problem["type"] == "string_pattern_mismatch":
        reason = "each must be HOST or USER@HOST. A port goes in SSH's configuration"
    if key == "train.loss" and problem["type"] == "string_pattern_mismatch":
        reason = "it should be FILE.py:FUNCTION or MODULE:FUNCTION, on this machine"
    reason = reason.removeprefix("Value error, ")
    if key not in assignments:
        return f"{key or 'The settings'}: {reason}"
    _, value, origin = assignments[key]
    if key == "credentials":  # What was typed there may be the secret itself.
        return f"{origin}: credentials must name a block: secret/NAME or aws-credentials/NAME."
    shown = "empty" if value is None else f"{value!r:.80}"
    return f"{origin}: {key} is {shown}, but {reason}."
