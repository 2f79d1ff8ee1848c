"""Clears away the half-written files of killed runs."""

import contextlib
from datetime import timedelta

from thorflow.registry.runs import Run
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DOCUMENT_FOLDERS

# Longer than any one file takes to write, since other processes write to these folders too.
_ABANDONED = timedelta(hours=1)


def remove_litter(run: Run) -> None:
    """Only a run that has its model's lock may call this."""
    store = Folder(run.store)
    with contextlib.suppress(OSError):  # A finished run does not fail for this.
        run.folder.remove_partials()
        for path in (*DOCUMENT_FOLDERS, "shards", "datasets", f"models/{run.name}"):
            (store / path).remove_partials(_ABANDONED)
