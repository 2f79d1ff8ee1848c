"""What the aliases, the live runs, the readers and the next night need of a store."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from thorflow.records.preparation import Preparation
from thorflow.records.run import Parent
from thorflow.registry.locks import running_runs
from thorflow.registry.runs import RECORD, Run, all_runs
from thorflow.registry.versions import ModelVersion, Registry, model_names
from thorflow.storage.document import age
from thorflow.storage.leases import InUse


@dataclass(frozen=True, eq=False)
class RunStatus:
    run: Run
    age: timedelta
    fingerprint: str
    parent: Parent | None
    finished: bool
    expired: bool
    live: bool
    """Running now, or unfinished and young enough to be continued."""


class Needs:
    def __init__(self, store: str, in_use: InUse, patience: timedelta) -> None:
        """An unfinished run that began longer than `patience` ago counts as abandoned."""
        self._store = store
        self._in_use = in_use
        self._patience = patience
        self._running = running_runs(store)
        unretired = {(run.name, run.id) for run in all_runs(store, with_retired=False)}
        statuses = (self._status(Run(store, *key)) for key in sorted(unretired | self._running))
        self.runs = sorted(filter(None, statuses), key=lambda each: each.age, reverse=True)
        """Of all names, the oldest first."""

    def is_live(self, name: str, run_id: str) -> bool:
        return any(
            each.live for each in self.runs if (each.run.name, each.run.id) == (name, run_id)
        )

    def is_quiet(self) -> bool:
        return not (self._running or self._in_use.datasets or self._in_use.versions)

    def someone_may_use_any_dataset(self) -> bool:
        """A run that is still preparing has not said which dataset and shards it will use."""
        return self._in_use.datasets or bool(self.starting_models())

    def starting_models(self) -> set[str]:
        """Those with a run that has its lock, but has not yet recorded what it starts from."""
        begun = {(each.run.name, each.run.id) for each in self.runs}
        return {name for name, _ in self._running - begun}

    def versions_of(self, name: str) -> set[int]:
        """Those that are being read, or that a run starts from."""
        titles = self._in_use.versions | {parent.title for parent in self._parents}
        pairs = (title.partition("@") for title in titles)
        return {int(number) for owner, _, number in pairs if owner == name and number.isdecimal()}

    def keeps_checkpoints(self, run: Run) -> bool:
        inside = f"{run.folder.url}/checkpoints/"
        return any(parent.model.weights_url.startswith(inside) for parent in self._parents)

    def keeps_optimizer_state(self, run: Run) -> bool:
        """A night may start from an alias, also after a rollback, with its optimizer's state."""
        states = (parent.optimizer_state for parent in self._parents)
        return any(state and state.url.startswith(f"{run.folder.url}/") for state in states) or any(
            (version.record.name, version.record.run_id) == (run.name, run.id)
            for version in self._aliased
        )

    def aliased_datasets(self) -> set[str]:
        return _datasets_of(self._aliased)

    def datasets_of_versions(self, without: set[tuple[str, int]]) -> set[str]:
        """A person can make any version champion, and the gate needs the champion's data."""
        versions: list[ModelVersion] = []
        for name in model_names(self._store):
            registry = Registry(self._store, name)
            numbers = set(registry.numbers()).difference(registry.champion.state().pruned)
            left = (number for number in numbers if (name, number) not in without)
            versions += filter(None, map(registry.find_if_readable, left))
        return _datasets_of(versions)

    @cached_property
    def _aliased(self) -> list[ModelVersion]:
        versions: list[ModelVersion] = []
        for name in model_names(self._store):
            registry = Registry(self._store, name)
            champion = registry.champion.state()
            numbers = {champion.last.version, champion.previous(), registry.latest.version()}
            versions += filter(None, map(registry.find_if_readable, numbers))
        return versions

    @cached_property
    def _parents(self) -> list[Parent]:
        """Of the live runs, and of each model's newest run, whose recipe the next night repeats."""
        newest = {each.run.name: each for each in self.runs}
        starters = (each for each in self.runs if each.live or each in newest.values())
        return [each.parent for each in starters if each.parent]

    def _status(self, run: Run) -> RunStatus | None:
        if record := run.record():
            since = age(record.time)
            fingerprint = record.fingerprint
            parent = record.parent
        elif RECORD in run.folder.children():  # Damaged, and its other records must do.
            data = run.result("prepare", Preparation)
            since = run.folder.age(RECORD)
            fingerprint = data.fingerprint if data else ""
            parent = None
        else:
            return None
        finished = run.has_finished("publish")
        expired = run.is_expired()
        waiting = not (finished or expired) and since < self._patience
        live = waiting or (run.name, run.id) in self._running
        return RunStatus(run, since, fingerprint, parent, finished, expired, live)


def _datasets_of(versions: list[ModelVersion]) -> set[str]:
    datasets = (version.record.dataset for version in versions)
    return {dataset.fingerprint for dataset in datasets if dataset}
