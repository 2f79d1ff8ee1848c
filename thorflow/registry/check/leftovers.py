"""Finds what nothing refers to, and what killed processes have left half done."""

import re
from datetime import timedelta
from functools import partial

from thorflow.data.dataset import dataset_folder, datasets_in
from thorflow.data.unused import orphan_shards, remove_datasets, unused_datasets
from thorflow.registry import best
from thorflow.registry.check.inspection import Inspection
from thorflow.registry.needs import Needs
from thorflow.registry.versions import Registry, model_names
from thorflow.storage.bundle import MANIFEST
from thorflow.storage.folder import Folder, is_partial
from thorflow.storage.formats import DOCUMENT_FOLDERS

_OURS = (
    *DOCUMENT_FOLDERS,
    "builtin",
    "datasets",
    "features",
    "models",
    "retired",
    "runs",
    "shards",
)
_LEFT_FOR_GOOD = timedelta(days=1)
"""While others work in the store, only a file as old as this is known not to be theirs."""


def check_for_leftovers(inspection: Inspection, needs: Needs, patience: timedelta) -> None:
    store = inspection.store
    least_age = timedelta(0) if needs.is_quiet() else _LEFT_FOR_GOOD
    for name in store.children():
        if name in _OURS:
            paths = [f"{name}/{path}" for path in (store / name).files() if is_partial(path)]
        elif name == "mail":
            paths = [f"{name}/{path}" for path in (store / name).files()]
        elif re.fullmatch("doctor-[0-9a-f]{32}", name):
            paths = [f"{name}/{path}" for path in (store / name).files()] or [name]
        else:
            continue
        for path in paths:
            if store.age(path) >= least_age:
                detail = "A process that was killed left it."
                inspection.found(
                    "leftover", store.url_of(path), detail, partial(_delete, store, path)
                )
    for name in model_names(store.url):
        _check_versions(inspection, Registry(store.url, name), needs, least_age)
    for each in needs.runs:
        for folder in (each.run.folder / "checkpoints", each.run.folder / best.FOLDER):
            for step in folder.children():
                _check_unfinished(inspection, folder / step, least_age)
    if not needs.someone_may_use_any_dataset():
        _check_datasets(inspection, needs, patience)


def _check_versions(
    inspection: Inspection, registry: Registry, needs: Needs, least_age: timedelta
) -> None:
    pruned = registry.champion.state().pruned
    aliased = (registry.champion.version(), registry.latest.version())
    for number in registry.numbers():
        folder = registry.version_folder(number)
        if number in needs.versions_of(registry.name):
            continue
        if number in pruned and folder.files():
            detail = "A prune stopped before it had removed this version."
            inspection.found("leftover", folder.url, detail, partial(_remove, folder))
        elif number not in aliased and MANIFEST not in folder.children():
            owner = registry.claims.owner(number)
            if not (owner and needs.is_live(registry.name, owner.run_id)):
                _check_unfinished(inspection, folder, least_age)


def _check_unfinished(inspection: Inspection, folder: Folder, least_age: timedelta) -> None:
    files = folder.whole_files()
    if files and MANIFEST not in files and min(map(folder.age, files)) >= least_age:
        detail = "It has no manifest, so its writing never ended."
        inspection.found("leftover", folder.url, detail, partial(inspection.set_aside, folder.url))


def _check_datasets(inspection: Inspection, needs: Needs, patience: timedelta) -> None:
    store = inspection.store
    needed = {each.fingerprint for each in needs.runs if each.live or not each.expired}
    needed |= needs.aliased_datasets()

    def remove_dataset(fingerprint: str) -> str:
        remove_datasets(store, [fingerprint])
        return "Removed. Its source gives it again."

    for fingerprint in sorted(unused_datasets(store, datasets_in(store) - needed, patience)):
        url = dataset_folder(store, fingerprint).url
        detail = "No run or alias uses it."
        inspection.found("orphan", url, detail, partial(remove_dataset, fingerprint))
    for checksum in sorted(orphan_shards(store, patience)):
        path = f"shards/{checksum}"
        detail = "No dataset has it."
        inspection.found("orphan", store.url_of(path), detail, partial(_delete, store, path))


def _delete(store: Folder, path: str) -> str:
    store.delete(path)
    return "Removed."


def _remove(folder: Folder) -> str:
    folder.remove()
    return "Removed."
