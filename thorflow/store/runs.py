"""What a run was started with and which stages it has finished, so that it can be continued."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from thorflow.errors import InputError
from thorflow.settings import Section, Settings
from thorflow.store.document import Format
from thorflow.store.folder import Folder

_START = Format("run", 1)
_STAGE = Format("stage", 1)
# The data may move, since its fingerprint is compared instead.
_MAY_CHANGE: dict[str, Any] = {
    "store": True,
    "cluster": True,
    "checkpoint": True,
    "data": {"source"},
}

Result = TypeVar("Result", bound=Section)


class Run:
    def __init__(self, settings: Settings) -> None:
        if settings.run_id is None:
            raise ValueError("A run needs a run_id.")
        self.id = settings.run_id
        self.folder = Folder(settings.store) / "runs" / settings.name / self.id
        self._settings = settings

    def begin(self, fingerprint: str) -> None:
        """Start the run, or check that continuing it leaves its result as it would have been."""
        start = {"settings": self._settings.model_dump(), "fingerprint": fingerprint}
        self.folder.create("run.json", _START.encode(start))
        first = _START.read(self.folder, "run.json") or start
        before = Settings.model_validate(first["settings"]).model_dump(exclude=_MAY_CHANGE)
        changes = list(_changes(before, self._settings.model_dump(exclude=_MAY_CHANGE)))
        if first["fingerprint"] != fingerprint:
            changes.append("the images in data.source")
        if changes:
            raise InputError(
                f"The run {self.id} can't be continued, because this would change its result: "
                f"{'; '.join(changes)}. Undo that, or give another run_id."
            )

    def has_finished(self, stage: str) -> bool:
        return f"{stage}.json" in (self.folder / "stages").children()

    def once(self, stage: str, result_type: type[Result], work: Callable[[], Result]) -> Result:
        """The stage's recorded result. Without one, do the work and record that."""
        stages = self.folder / "stages"
        while (recorded := _STAGE.read(stages, f"{stage}.json")) is None:
            stages.create(f"{stage}.json", _STAGE.encode(work().model_dump()))
        return result_type.model_validate(recorded)


def _changes(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in now.items():
        if isinstance(value, dict):
            yield from _changes(before[key], value, f"{prefix}{key}.")
        elif value != before[key]:
            yield f"{prefix}{key} was {before[key]} and is now {value}"
