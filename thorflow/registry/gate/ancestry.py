"""Finds what a version, or the parent of a run, has been exposed to."""

import contextlib
import re
from collections.abc import Callable

import numpy as np

from thorflow.data.samples import Samples
from thorflow.errors import CorruptError, InputError
from thorflow.records.run import Parent
from thorflow.registry.gate import exposure
from thorflow.registry.gate.exposure import Exposure
from thorflow.registry.runs import Run
from thorflow.registry.versions import ModelVersion, resolve_model

SampleReader = Callable[[str, str, str], Samples]
"""From a store, a dataset's fingerprint and a split's name."""

# Only models in version 1 of their format, which hold no samples, make the search go further back.
_MOST_GENERATIONS = 8


def exposure_of(
    version: ModelVersion, read: SampleReader, generations: int = _MOST_GENERATIONS
) -> Exposure | None:
    """None for an imported model. Raises CorruptError if it is lost."""
    record = version.record
    if exposure.FILE in version.bundle.files:
        with contextlib.suppress(CorruptError):  # Its dataset can tell too.
            return Exposure.decode(version.bundle.read(exposure.FILE), record.classes)
    if record.dataset is None:
        return None
    run = Run(version.bundle.folder.store, record.name, record.run_id)
    return exposure_of_run(run, record.dataset.fingerprint, read, generations)


def exposure_of_run(
    run: Run, fingerprint: str, read: SampleReader, generations: int = _MOST_GENERATIONS
) -> Exposure:
    train, val = read(run.store, fingerprint, "train"), read(run.store, fingerprint, "val")
    inherited = np.zeros(0, np.uint64)
    if generations and (parent := run.parent()):
        # Of a parent that is gone, as of an imported one, nothing is known.
        with contextlib.suppress(CorruptError, InputError):
            if theirs := _of_parent(parent, read, generations - 1):
                inherited = np.setdiff1d(theirs.trained_ids(), train.ids)
    return Exposure(train, val, inherited)


def _of_parent(parent: Parent, read: SampleReader, generations: int) -> Exposure | None:
    url = parent.model.weights_url
    if parent.version is not None:
        return exposure_of(resolve_model(url, ""), read, generations)
    place = re.fullmatch(r"(.*)/runs/([^/]+)/([^/]+)/checkpoints/[^/]+/[^/]+", url)
    if place and (record := (run := Run(*place.groups())).record()):
        return exposure_of_run(run, record.fingerprint, read, generations)
    return None
