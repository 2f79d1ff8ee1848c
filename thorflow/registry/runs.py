"""What a run was started with and which stages it has finished, so that it can be continued."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel

from thorflow.distributed.jobs import ModelRef, StoredFile
from thorflow.errors import InputError
from thorflow.settings import Section, Settings, Stage
from thorflow.storage.document import Format, timestamp
from thorflow.storage.folder import Folder

_START = Format("run", 1)
_STAGE = Format("stage", 1)
_MARK = Format("run-mark", 1)
_STAGES: tuple[str, ...] = get_args(Stage)[1:]
# The data may move, since its fingerprint is compared instead.
_MAY_CHANGE: dict[str, Any] = {
    "store": True,
    "run_id": True,
    "restart_from": True,
    "skip_unchanged": True,
    "deadline_minutes": True,
    "credentials": True,
    "cluster": True,
    "checkpoint": True,
    "promotion": True,
    "retention": True,
    "data": {"source", "unusable_share"},
}

Result = TypeVar("Result", bound=BaseModel)


class Parent(Section):
    """The published model, or the checkpoint, whose weights a run starts from."""

    title: str
    name: str | None = None
    version: int | None = None
    model: ModelRef
    optimizer_state: StoredFile | None = None


class Start(Section):
    settings: Settings
    fingerprint: str
    time: str = "2000-01-01T00:00:00+00:00"
    parent: Parent | None = None


class Run:
    def __init__(self, store: str, name: str, run_id: str) -> None:
        self.store, self.name, self.id = store, name, run_id
        self.folder = Folder(store) / "runs" / name / run_id
        self._stages = self.folder / "stages"

    @classmethod
    def of(cls, settings: Settings) -> "Run":
        if settings.run_id is None:
            raise ValueError("A run needs a run_id.")
        return cls(settings.store, settings.name, settings.run_id)

    def start(self) -> Start | None:
        content = _START.read(self.folder, "run.json")
        return None if content is None else Start.model_validate(content)

    def parent(self) -> Parent | None:
        start = self.start()
        return start.parent if start else None

    def begin(self, settings: Settings, fingerprint: str, parent: Parent | None = None) -> None:
        """Start the run, or check that continuing it leaves its result as it would have been."""
        start = Start(settings=settings, fingerprint=fingerprint, time=timestamp(), parent=parent)
        self.folder.create("run.json", _START.encode(start.model_dump()))
        self.check(settings, fingerprint)
        if not self.has_finished("publish"):
            self.folder.delete("expired.json")

    def check(self, settings: Settings, fingerprint: str | None = None) -> None:
        if (first := self.start()) is None:
            return
        changes = result_changes(first.settings, settings)
        if fingerprint not in (None, first.fingerprint):
            changes.append("the images in data.source")
        if changes:
            raise InputError(
                f"The run {self.id} can't be continued, because this would change its result: "
                f"{'; '.join(changes)}. Undo that, give another run_id, or set "
                "restart_from=scratch."
            )

    def has_finished(self, stage: str) -> bool:
        return f"{stage}.json" in self._stages.children()

    def result(self, stage: str, result_type: type[Result]) -> Result | None:
        recorded = _STAGE.read(self._stages, f"{stage}.json")
        return None if recorded is None else result_type.model_validate(recorded)

    def once(self, stage: str, result_type: type[Result], work: Callable[[], Result]) -> Result:
        """The stage's recorded result. Without one, do the work and record that."""
        while (result := self.result(stage, result_type)) is None:
            self._stages.create(f"{stage}.json", _STAGE.encode(work().model_dump()))
        return result

    def restart(self, stage: Stage, request: str) -> bool:
        """Forget `stage` and all after it, once for each `request`: its retries go on."""
        restarts = self.folder / "restarts"
        if f"{request}.json" in restarts.children():
            return False
        forgotten = _STAGES if stage == "scratch" else _STAGES[_STAGES.index(stage) :]
        if "prepare" not in forgotten and self.start() is None:
            raise InputError(
                f"restart_from is {stage}, but {self.name} has no run {self.id}. "
                "Set run_id to that of the run to restart."
            )
        if "train" not in forgotten and self.is_expired():
            raise InputError(
                f"The weights of run {self.id} are past their retention. Restart it from train."
            )
        # From the last stage back, so that a stop halfway leaves a run that can be continued.
        for name in reversed(forgotten):
            self._stages.delete(f"{name}.json")
            if name == "train":
                self._remove_weights()
        if "prepare" in forgotten:
            self.folder.delete("run.json")
        restarts.write(f"{request}.json", _MARK.encode({"stage": stage, "time": timestamp()}))
        return True

    def is_expired(self) -> bool:
        return self.folder.read("expired.json") is not None

    def expire(self) -> None:
        """Remove its checkpoints and weights. Its small records stay."""
        if not self.has_finished("publish"):
            for stage in ("evaluate", "train"):
                self._stages.delete(f"{stage}.json")
        self._remove_weights()
        self.folder.write("expired.json", _MARK.encode({"time": timestamp()}))

    def _remove_weights(self) -> None:
        for name in ("trained", "checkpoints"):
            (self.folder / name).remove()


def all_runs(store: str) -> list[Run]:
    root = Folder(store) / "runs"
    return [Run(store, name, run) for name in root.children() for run in (root / name).children()]


def result_changes(before: Settings, now: Settings) -> list[str]:
    """The settings that differ and would give other weights, as text."""
    return list(
        _changes(before.model_dump(exclude=_MAY_CHANGE), now.model_dump(exclude=_MAY_CHANGE))
    )


def _changes(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in now.items():
        if isinstance(value, dict) and value.keys() == before[key].keys():
            yield from _changes(before[key], value, f"{prefix}{key}.")
        elif value != before[key]:
            yield f"{prefix}{key} was {before[key]} and is now {value}"
