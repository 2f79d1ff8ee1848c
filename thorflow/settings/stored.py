"""Settings as a record holds them: plain values, which may be older than today's classes.

A key that the values lack is newer than they are. Its default must therefore do what Thorflow did
before it existed, or else a migration must fill it in.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from thorflow.errors import InputError
from thorflow.settings.code import ARGUMENTS_OF, names_function, without_folder
from thorflow.settings.run import Settings
from thorflow.settings.section import Section

Values = Mapping[str, Any]

# The data may move, since its fingerprint is compared instead.
NO_EFFECT_ON_WEIGHTS = (
    "store", "run_id", "restart_from", "skip_unchanged", "deadline_minutes", "credentials",
    "cluster", "checkpoint", "promotion", "retention", "data.source", "data.unusable_share",
)  # fmt: skip


class Change(NamedTuple):
    key: str
    before: Any
    now: Any

    def __str__(self) -> str:
        return f"{self.key} was {self.before} and is now {self.now}"


class StoredSettings(Settings):
    """Read from a store, so the functions that they name must not be run."""


def functions_of(settings: Settings) -> dict[str, str]:
    """The user's functions, by the key that names each."""
    values = {"model.name": settings.model.name, "train.loss": settings.train.loss or ""}
    return {key: value for key, value in values.items() if names_function(value)}


def to_values(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json")


def to_settings(values: Values, owner: str) -> Settings:
    """Only continuing a run needs this. All else reads the values as they are."""
    try:
        return StoredSettings.model_validate(values)
    except ValidationError as error:
        keys = sorted({".".join(map(str, problem["loc"])) for problem in error.errors()})
        raise InputError(
            f"{owner} has settings that this Thorflow does not take: {', '.join(keys)}. "
            "Continue it with the Thorflow that began it, or set restart_from=scratch."
        ) from error


def values_by_key(values: Values) -> dict[str, Any]:
    """Each of today's settings by its dotted key."""
    return dict(_leaves(Settings(), values, ""))


def changes(before: Values, now: Values, ignored: Collection[str] = ()) -> list[Change]:
    """`ignored` holds keys and whole sections."""
    earlier = values_by_key(before)
    return [
        Change(key, earlier[key], value)
        for key, value in values_by_key(now).items()
        if _compared(key, value) != _compared(key, earlier[key])
        and key not in ignored
        and key.partition(".")[0] not in ignored
    ]


def _compared(key: str, value: Any) -> Any:
    return without_folder(value) if key in ARGUMENTS_OF and names_function(value) else value


def _leaves(section: Section, values: Values, prefix: str) -> Iterator[tuple[str, Any]]:
    defaults = section.model_dump(mode="json")
    for name, default in section:
        if isinstance(default, Section):
            yield from _leaves(default, values.get(name, {}), f"{prefix}{name}.")
        else:
            yield prefix + name, values.get(name, defaults[name])
