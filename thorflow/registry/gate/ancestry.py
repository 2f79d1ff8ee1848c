"""Finds what a version, or the parent of a run, has been exposed to."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thorflow.data.copies.links import stored_links
from thorflow.data.groups import linked_to
from thorflow.data.samples import Samples
from thorflow.errors import CorruptError, InputError
from thorflow.records.run import Parent
from thorflow.registry.gate import seen_samples
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.registry.runs import Run
from thorflow.registry.versions import ModelVersion, resolve_model
from thorflow.storage.folder import Folder

SampleReader = Callable[[str, str, str], Samples]
"""From a store, a dataset's fingerprint and a split's name."""

# Only models in version 1 of their format, which hold no samples, make the search go further back.
_MOST_GENERATIONS = 8


def seen_by(
    version: ModelVersion, read: SampleReader, generations: int = _MOST_GENERATIONS
) -> SeenSamples | None:
    """None for an imported model. Raises CorruptError if it is lost."""
    record = version.record
    if seen_samples.FILE in version.bundle.files:
        with contextlib.suppress(CorruptError):  # Its dataset can tell too.
            stored = SeenSamples.decode(version.bundle.read(seen_samples.FILE), record.classes)
            return _with_copies(stored, version.bundle.folder.store)
    if record.dataset is None:
        return None
    run = Run(version.bundle.folder.store, record.name, record.run_id)
    return exposure_of_run(run, record.dataset.fingerprint, read, generations)


def exposure_of_run(
    run: Run, fingerprint: str, read: SampleReader, generations: int = _MOST_GENERATIONS
) -> SeenSamples:
    return exposure_of_data(run.store, fingerprint, run.parent(), read, generations)


def exposure_of_data(
    store: str,
    fingerprint: str,
    parent: Parent | None,
    read: SampleReader,
    generations: int = _MOST_GENERATIONS,
) -> SeenSamples:
    """Of a model that starts from `parent` and is trained on that dataset."""
    train = read(store, fingerprint, "train")
    val = read(store, fingerprint, "val")
    inherited = np.zeros(0, np.uint64)
    if theirs := exposure_of_parent(parent, read, generations):
        inherited = np.setdiff1d(theirs.trained_ids(), train.ids)
    return _with_copies(SeenSamples(train, val, inherited), store)


def exposure_of_parent(
    parent: Parent | None, read: SampleReader, generations: int = _MOST_GENERATIONS
) -> SeenSamples | None:
    """Of a parent that is gone, as of an imported one, nothing is known."""
    if parent and generations:
        with contextlib.suppress(CorruptError, InputError):
            return _of_parent(parent, read, generations - 1)
    return None


def _of_parent(parent: Parent, read: SampleReader, generations: int) -> SeenSamples | None:
    url = parent.model.weights_url
    if parent.version is not None:
        return seen_by(resolve_model(url, ""), read, generations)
    place = re.fullmatch(r"(.*)/runs/([^/]+)/([^/]+)/checkpoints/[^/]+/[^/]+", url)
    if place and (record := (run := Run(*place.groups())).record()):
        return exposure_of_run(run, record.fingerprint, read, generations)
    return None


def _with_copies(seen: SeenSamples, store: str) -> SeenSamples:
    """A copy may have arrived, or been recognised, long after the model was trained."""
    copies = linked_to(seen.trained_ids(), stored_links(Folder(store)))
    return replace(seen, inherited=np.union1d(seen.inherited, copies))
