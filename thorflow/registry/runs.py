"""What a run was started with and which stages it has finished, so that it can be continued."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from thorflow.errors import CorruptError, InputError
from thorflow.records.run import Parent, RunMark, RunRecord
from thorflow.records.transfer import Search
from thorflow.registry import best, events
from thorflow.settings import Settings, Stage
from thorflow.settings.stored import NO_EFFECT_ON_WEIGHTS, changes, to_settings, to_values
from thorflow.storage.document import timestamp
from thorflow.storage.folder import Folder
from thorflow.storage.formats import RUN, RUN_MARK, Result, stage_format
from thorflow.storage.user_source import Sources, changed_sources, sources_of

RECORD = "run.json"
_STAGES: tuple[str, ...] = get_args(Stage)[1:]


@dataclass(frozen=True)
class Start:
    """A run's record, for one who is about to continue it."""

    run_id: str
    values: dict[str, Any]
    fingerprint: str
    parent: Parent | None
    sources: Sources

    @property
    def settings(self) -> Settings:
        return to_settings(self.values, f"The run {self.run_id}")


class Run:
    def __init__(self, store: str, name: str, run_id: str) -> None:
        self.store = store
        self.name = name
        self.id = run_id
        self.folder = Folder(store) / "runs" / name / run_id
        self._stages = self.folder / "stages"
        self._retired = _retired_folder(store, name)

    @classmethod
    def of(cls, settings: Settings) -> "Run":
        if settings.run_id is None:
            raise ValueError("A run needs a run_id.")
        return cls(settings.store, settings.name, settings.run_id)

    def record(self) -> RunRecord | None:
        """None if it has not begun, or if its record is damaged."""
        return RUN.read_if_whole(self.folder, RECORD)

    def start(self) -> Start | None:
        try:
            record = RUN.read(self.folder, RECORD)
        except CorruptError as error:
            raise CorruptError(
                f"{error} Without it the run {self.id} can't be continued. Give another run_id, "
                "or set restart_from=scratch."
            ) from error
        if record is None:
            return None
        return Start(self.id, record.settings, record.fingerprint, record.parent, record.sources)

    def parent(self) -> Parent | None:
        record = self.record()
        return record.parent if record else None

    def sources(self) -> Sources:
        start = self.start()
        return start.sources if start else {}

    def begin(
        self,
        settings: Settings,
        fingerprint: str,
        parent: Parent | None = None,
        search: Search | None = None,
    ) -> None:
        """Start the run, or check that continuing it leaves its result as it would have been."""
        record = RunRecord(
            settings=to_values(settings),
            fingerprint=fingerprint,
            time=timestamp(),
            parent=parent,
            search=search,
            sources=sources_of(settings),
        )
        RUN.create(self.folder, RECORD, record)
        self.check(settings, fingerprint)
        if not self.has_finished("publish"):
            self._retired.delete(f"{self.id}.json")
            self.folder.delete("expired.json")

    def check(self, settings: Settings, fingerprint: str | None = None) -> None:
        if (first := self.start()) is None:
            return
        changed = list(map(str, changes(first.values, to_values(settings), NO_EFFECT_ON_WEIGHTS)))
        if fingerprint not in (None, first.fingerprint):
            changed.append("the images in data.source")
        edited = changed_sources(first.sources, sources_of(settings))
        changed += [f"the source of {name}" for name in edited]
        if changed:
            raise InputError(
                f"The run {self.id} can't be continued, because this would change its result: "
                f"{'; '.join(changed)}. Undo that, give another run_id, or set "
                "restart_from=scratch."
            )

    def has_finished(self, stage: str) -> bool:
        return f"{stage}.json" in self._stages.children()

    def result(self, stage: str, result_type: type[Result]) -> Result | None:
        """None also if its record is damaged, so that the stage is done again."""
        return stage_format(result_type).read_if_whole(self._stages, f"{stage}.json")

    def once(self, stage: str, result_type: type[Result], work: Callable[[], Result]) -> Result:
        """The stage's recorded result. Without one, do the work and record that."""
        while (result := self.result(stage, result_type)) is None:
            self.forget(stage)
            stage_format(result_type).create(self._stages, f"{stage}.json", work())
        return result

    def forget(self, stage: str) -> None:
        self._stages.delete(f"{stage}.json")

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
            self.forget(name)
            if name == "train":
                self._remove_weights()
        if "prepare" in forgotten:
            self.folder.delete(RECORD)
        RUN_MARK.write(restarts, f"{request}.json", RunMark(stage=stage, time=timestamp()))
        return True

    def is_expired(self) -> bool:
        return self.folder.read("expired.json") is not None

    def expire(self) -> None:
        """Remove its checkpoints and weights. Its small records stay."""
        if not self.has_finished("publish"):
            self.forget("evaluate")
            self.forget("train")
        self._remove_weights()
        RUN_MARK.write(self.folder, "expired.json", RunMark(time=timestamp()))

    def retire(self) -> None:
        """Nothing of it is left to remove, so no later prune needs to read its records."""
        RUN_MARK.write(self._retired, f"{self.id}.json", RunMark(time=timestamp()))

    def remove_checkpoints(self) -> None:
        """With all else that was written on the way. Its version has the curves too."""
        for name in ("checkpoints", best.FOLDER, events.FOLDER):
            (self.folder / name).remove()

    def _remove_weights(self) -> None:
        for name in ("outputs", "trained"):
            (self.folder / name).remove()
        self.remove_checkpoints()


def all_runs(store: str, *, with_retired: bool = True) -> list[Run]:
    root = Folder(store) / "runs"
    runs = []
    for name in root.children():
        retired = set() if with_retired else set(_retired_folder(store, name).children())
        ids = [run_id for run_id in (root / name).children() if f"{run_id}.json" not in retired]
        runs += [Run(store, name, run_id) for run_id in ids]
    return runs


def _retired_folder(store: str, name: str) -> Folder:
    return Folder(store) / "retired" / name
