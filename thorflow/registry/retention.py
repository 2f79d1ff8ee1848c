"""Removes old versions, checkpoints and datasets, but nothing that an alias or a live run needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from thorflow.data.dataset import datasets_in, remove_datasets
from thorflow.registry.aliases import History
from thorflow.registry.runs import Run, Start, all_runs
from thorflow.registry.turns import Turns
from thorflow.registry.versions import Registry, model_names
from thorflow.settings import RetentionSettings, Section
from thorflow.storage.document import timestamp
from thorflow.storage.folder import Folder

# Far more than clocks differ by, or than a store is away.
_SILENT_TURN = timedelta(hours=6)


class Removed(Section):
    versions: tuple[int, ...] = ()
    runs: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Known:
    run: Run
    start: Start
    finished: bool
    expired: bool
    live: bool
    """Running now, or unfinished and young enough to be continued."""


def prune(
    store: str, name: str, rules: RetentionSettings, by: str, *, dry_run: bool = False
) -> Removed:
    holders = _turn_holders(store)
    runs = _known_runs(store, holders, timedelta(days=rules.unfinished_days))
    versions, old, datasets = [], [], []
    if rules.keep_versions:
        versions = _prune_versions(Registry(store, name), rules.keep_versions, runs, by, dry_run)
    if rules.keep_runs:
        own = [known for known in runs if known.run.name == name]
        kept = [known for known in own if known.finished][-rules.keep_runs :]
        old = [known for known in own if not (known in kept or known.live or known.expired)]
        # A run that is still preparing has not said which dataset and shards it will use.
        if holders <= {(known.run.name, known.run.id) for known in runs}:
            needed = {k.start.fingerprint for k in runs if k.live or not (k.expired or k in old)}
            unneeded = {k.start.fingerprint for k in own} - needed - _aliased_datasets(store)
            datasets = sorted(unneeded & datasets_in(Folder(store)))
    if not dry_run:
        for known in old:
            known.run.expire()
        remove_datasets(Folder(store), datasets)
    return Removed(
        versions=tuple(versions), runs=tuple(k.run.id for k in old), datasets=tuple(datasets)
    )


def _prune_versions(
    registry: Registry, keep: int, runs: list[_Known], by: str, dry_run: bool
) -> list[int]:
    live = [known for known in runs if known.live]
    parents = [known.start.parent for known in live if known.start.parent]
    needed = {parent.version for parent in parents if parent.name == registry.name}
    live_ids = {known.run.id for known in live if known.run.name == registry.name}
    while True:
        seen = registry.champion.history()
        stored = registry.numbers()
        whole = {n: version for n in stored if (version := registry.find(n))}
        aliased = {seen.last.version, seen.previous(), registry.latest.version()}
        doomed = [
            number
            for number in [n for n in whole if n not in seen.pruned][:-keep]
            if number not in needed | aliased and whole[number].meta["run_id"] not in live_ids
        ]
        if dry_run:
            return doomed
        if not doomed or _announce(registry, seen, doomed, by):
            break
    # With those that an earlier prune announced and did not get to.
    for number in {*doomed, *seen.pruned}.intersection(stored):
        registry.version_folder(number).remove()
    return doomed


def _announce(registry: Registry, seen: History, numbers: Iterable[int], by: str) -> bool:
    """In the champion's history, so that of a prune and a promotion at once only one wins."""
    changes = {
        "action": "prune",
        "pruned": tuple(numbers),
        "reason": f"Pruned version(s) {', '.join(map(str, numbers))}.",
        "by": by,
        "time": timestamp(),
    }
    return registry.champion.append(seen, seen.last.model_copy(update=changes))


def _turn_holders(store: str) -> set[tuple[str, str]]:
    turns = {name: Turns(store, name).holder() for name in (Folder(store) / "turns").children()}
    return {
        (name, turn[0]) for name, turn in turns.items() if turn and _age(turn[1]) < _SILENT_TURN
    }


def _known_runs(store: str, holders: set[tuple[str, str]], patience: timedelta) -> list[_Known]:
    """Of all names, the oldest first."""
    runs = []
    for run in all_runs(store):
        if start := run.start():
            finished, expired = run.has_finished("publish"), run.is_expired()
            waiting = not (finished or expired) and _age(start.time) < patience
            runs.append(
                _Known(run, start, finished, expired, waiting or (run.name, run.id) in holders)
            )
    return sorted(runs, key=lambda known: known.start.time)


def _aliased_datasets(store: str) -> set[str]:
    return {
        version.meta["dataset"]["fingerprint"]
        for registry in (Registry(store, name) for name in model_names(store))
        for alias in (registry.champion, registry.latest)
        if (version := registry.find(alias.version())) and version.meta["dataset"]
    }


def _age(time: str) -> timedelta:
    return datetime.now(UTC) - datetime.fromisoformat(time)
