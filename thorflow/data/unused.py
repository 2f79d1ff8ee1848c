"""Finds and removes datasets and shards that nothing refers to."""

from collections.abc import Collection
from datetime import timedelta

from thorflow.data.dataset import dataset_folder, datasets_in
from thorflow.data.shards import stored_shards
from thorflow.storage.bundle import MANIFEST
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET, JOURNAL_ENTRY


def unused_datasets(store: Folder, unneeded: Collection[str], patience: timedelta) -> set[str]:
    """One that can be trained on gets `patience`: someone may have prepared it for a later run."""
    unused = set()
    for fingerprint in unneeded:
        folder = dataset_folder(store, fingerprint)
        bundle = DATASET.open_if_whole(folder)
        if bundle is None:
            if folder.files():  # Some S3 servers go on listing a removed folder.
                unused.add(fingerprint)
        elif "train" not in bundle.meta.splits or folder.age(MANIFEST) > patience:
            unused.add(fingerprint)
    return unused


def remove_datasets(store: Folder, fingerprints: Collection[str]) -> None:
    """With those of their shards that no other dataset has."""
    if not fingerprints:
        return
    others = datasets_in(store).difference(fingerprints)
    own_shards = _shards_of(store, fingerprints) - _shards_of(store, others)
    # In this order, a stop halfway leaves only orphans, and no dataset that lacks a shard.
    for fingerprint in fingerprints:
        dataset_folder(store, fingerprint).remove()
    for checksum in own_shards:
        (store / "shards").delete(checksum)


def orphan_shards(store: Folder, patience: timedelta) -> set[str]:
    """Those in no dataset. An interrupted preparation's get `patience`, as it goes on from them."""
    orphans = stored_shards(store) - _shards_of(store, datasets_in(store))
    if not orphans:
        return orphans
    sources = store / "sources"
    shards = store / "shards"
    entries = (JOURNAL_ENTRY.read_if_whole(sources, path) for path in sources.whole_files())
    awaited = orphans & {entry.shard for entry in entries if entry}
    return orphans - {checksum for checksum in awaited if shards.age(checksum) < patience}


def remove_orphan_shards(store: Folder, patience: timedelta) -> None:
    for checksum in orphan_shards(store, patience):
        (store / "shards").delete(checksum)


def _shards_of(store: Folder, fingerprints: Collection[str]) -> set[str]:
    bundles = (DATASET.open_if_whole(dataset_folder(store, each)) for each in fingerprints)
    return {checksum for bundle in bundles if bundle for checksum in bundle.meta.shards}
