"""Removes old versions, checkpoints and datasets, but nothing that a run or a reader needs."""

import contextlib
import logging
from dataclasses import dataclass
from datetime import timedelta

from thorflow.data.dataset import datasets_in
from thorflow.data.unused import remove_datasets, remove_orphan_shards, unused_datasets
from thorflow.records.record import Record
from thorflow.registry.aliases import AliasState
from thorflow.registry.needs import Needs, RunStatus
from thorflow.registry.versions import Registry
from thorflow.settings import RetentionSettings
from thorflow.storage import leases
from thorflow.storage.folder import Folder

log = logging.getLogger(__name__)


class Removed(Record):
    versions: tuple[int, ...] = ()
    runs: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()


def prune(
    store: str, name: str, rules: RetentionSettings, by: str, *, dry_run: bool = False
) -> Removed:
    root = Folder(store)
    patience = timedelta(days=rules.unfinished_days)
    guard = contextlib.nullcontext(leases.in_use(root)) if dry_run else leases.removing(root)
    with guard as in_use:
        needs = Needs(store, in_use, patience)
        if name in needs.starting_models():
            log.warning("Nothing is removed, because a run of %s is just starting.", name)
            return Removed()
        pruning = _Pruning(Registry(store, name), needs, by, dry_run)
        versions = pruning.versions(rules.keep_versions) if rules.keep_versions else []
        runs = pruning.runs(rules.keep_runs) if rules.keep_runs else []
        datasets = pruning.datasets(versions, runs, patience)
    return Removed(
        versions=tuple(versions), runs=tuple(each.run.id for each in runs), datasets=tuple(datasets)
    )


def announce_pruned(registry: Registry, seen: AliasState, numbers: list[int], by: str) -> bool:
    """In the champion's history, so that of a prune and a promotion at once only one wins."""
    changes = {
        "action": "prune",
        "pruned": tuple(numbers),
        "reason": f"Pruned version(s) {', '.join(map(str, numbers))}.",
        "by": by,
    }
    return registry.champion.append(seen, seen.last.model_copy(update=changes))


@dataclass
class _Pruning:
    registry: Registry
    needs: Needs
    by: str
    dry_run: bool

    def versions(self, keep: int) -> list[int]:
        registry = self.registry
        while True:
            seen = registry.champion.state()
            stored = registry.numbers()
            # One above `latest` is still being published, and the alias is about to move to it.
            latest = registry.latest.version() or 0
            spared = {seen.last.version, seen.previous(), *self.needs.versions_of(registry.name)}
            whole = [
                version
                for number in stored
                if number not in seen.pruned and (version := registry.find_if_readable(number))
            ]
            doomed = [
                version.number
                for version in whole[:-keep]
                if version.number < latest
                and version.number not in spared
                and not self.needs.is_live(registry.name, version.record.run_id)
            ]
            if self.dry_run:
                return doomed
            if not doomed or announce_pruned(registry, seen, doomed, self.by):
                break
        # With those that an earlier prune announced and did not get to.
        for number in {*doomed, *seen.pruned}.intersection(stored) - spared:
            registry.version_folder(number).remove()
        return doomed

    def runs(self, keep: int) -> list[RunStatus]:
        own = [each for each in self.needs.runs if each.run.name == self.registry.name]
        kept = [each for each in own if each.finished][-keep:]
        old = []
        for each in own:
            if each in kept or each.live or each.expired or self.needs.keeps_checkpoints(each.run):
                continue
            checkpoints = each.run.folder / "checkpoints"
            keeps_state = self.needs.keeps_optimizer_state(each.run)
            if keeps_state and not checkpoints.children():
                continue
            old.append(each)
            if self.dry_run:
                continue
            if keeps_state:
                each.run.remove_checkpoints()
            else:
                each.run.expire()
        return old

    def datasets(
        self, just_pruned: list[int], just_expired: list[RunStatus], patience: timedelta
    ) -> list[str]:
        if self.needs.someone_may_use_any_dataset():
            return []
        store = self.registry.store
        runs = self.needs.runs
        expired = [
            each
            for each in runs
            if (each.expired and not each.live)
            or (each in just_expired and not self.needs.keeps_optimizer_state(each.run))
        ]
        of_other_runs = {each.fingerprint for each in runs if each not in expired}
        gone = {(self.registry.name, number) for number in just_pruned}
        needed = of_other_runs | self.needs.datasets_of_versions(without=gone)
        stored = datasets_in(store)
        doomed = ({each.fingerprint for each in expired} - needed) & stored
        doomed |= unused_datasets(store, stored - needed - doomed, patience)
        if not self.dry_run:
            remove_datasets(store, doomed)
            remove_orphan_shards(store, patience)
            for each in expired:
                if each.fingerprint in of_other_runs or each.fingerprint not in stored - doomed:
                    each.run.retire()
        return sorted(doomed)
