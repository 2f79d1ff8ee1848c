"""Removes what a published version makes needless, and brings it back for a run that is redone."""

import contextlib
import logging
from datetime import timedelta

from thorflow.errors import CorruptError
from thorflow.records.run import TrainResult
from thorflow.registry import best
from thorflow.registry.needs import Needs
from thorflow.registry.runs import Run
from thorflow.registry.trained import OPTIMIZER, WEIGHTS, open_trained
from thorflow.registry.versions import Registry
from thorflow.settings import RetentionSettings
from thorflow.storage import leases
from thorflow.storage.formats import TRAINED

log = logging.getLogger(__name__)


def slim(run: Run, number: int, rules: RetentionSettings) -> None:
    """Of the run that has published this version. It must have the model's lock."""
    registry = Registry(run.store, run.name)
    if registry.is_pruned(number):
        return
    try:
        version = registry.restored(number)
    except CorruptError as error:
        log.warning("The run keeps its checkpoints, as its version is damaged. %s", error)
        return
    needs = Needs(run.store, leases.in_use(registry.store), timedelta(days=rules.unfinished_days))
    if not (rules.keep_runs or needs.keeps_checkpoints(run)):
        for name in ("checkpoints", best.FOLDER):
            (run.folder / name).remove()
    trained = open_trained(run.folder)
    if trained and trained.files.get(WEIGHTS) in (None, version.bundle.files[WEIGHTS]):
        TRAINED.revise(trained, {WEIGHTS: None})
    if not (rules.keep_runs or needs.starting_models()):
        _drop_optimizer_states(run.name, needs)


def _drop_optimizer_states(name: str, needs: Needs) -> None:
    """Only of runs that were slimmed, so that what an earlier release stored stays."""
    for each in needs.runs:
        if each.run.name == name and each.finished and not (each.live or each.expired):
            trained = open_trained(each.run.folder)
            if (
                trained
                and OPTIMIZER in trained.files
                and WEIGHTS not in trained.files
                and not needs.keeps_optimizer_state(each.run)
            ):
                TRAINED.revise(trained, {OPTIMIZER: None})


def put_back_weights(run: Run) -> None:
    """For a stage after training that is done again."""
    trained = open_trained(run.folder)
    result = run.result("train", TrainResult)
    if trained is None or result is None or WEIGHTS in trained.files:
        return
    registry = Registry(run.store, run.name)
    for version in filter(None, map(registry.find_if_readable, reversed(registry.numbers()))):
        if version.ref.weights_sha256 == result.model.weights_sha256:
            with contextlib.suppress(CorruptError):  # Then the run trains again.
                TRAINED.revise(trained, {WEIGHTS: version.bundle.read(WEIGHTS)})
                return
