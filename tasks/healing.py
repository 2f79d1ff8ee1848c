"""Rebuilds a dataset from its source when a stage finds it damaged."""

import logging
from collections.abc import Callable
from typing import TypeVar

from thorflow.data.dataset import discard_damaged_shards, is_whole
from thorflow.errors import CorruptError, InputError
from thorflow.training.jobs import DatasetRef

Result = TypeVar("Result")

log = logging.getLogger(__name__)


def healing(
    work: Callable[[], Result], dataset: DatasetRef, prepare_again: Callable[[], object]
) -> Result:
    try:
        return work()
    except CorruptError as error:
        discard_damaged_shards(dataset.store, dataset.fingerprint)
        if is_whole(dataset.store, dataset.fingerprint):
            raise
        log.warning("%s Preparing the data again.", error)
        try:
            prepare_again()
        except InputError as cause:
            raise CorruptError(f"{error} It can't be prepared again: {cause}") from cause
        if not is_whole(dataset.store, dataset.fingerprint):
            raise CorruptError(
                f"{error} The source has changed since, so it can't be rebuilt. Start a new run, "
                "or set restart_from=prepare."
            ) from error
    return work()
