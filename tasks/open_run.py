from thorflow.records.preparation import Preparation
from thorflow.records.transfer import Search
from thorflow.registry.gate.ancestry import exposure_of_run
from thorflow.registry.lineage import find_parent
from thorflow.registry.promotion import forecast
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry
from thorflow.settings import Settings
from thorflow.tasks.healing import healing
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import DatasetRef
from thorflow.workloads.catalog import prepare_for_training, workload_of


@stage
def open_run(settings: Settings, data: Preparation, search: Search | None = None) -> None:
    """Record what the run begins with, and say at once what the gate will hold against its data."""
    run = Run.of(settings)
    run.begin(settings, data.fingerprint, None if run.start() else find_parent(settings), search)
    run.once("prepare", Preparation, lambda: data)
    if not run.has_finished("train"):
        _warn_of_objections(run, settings, data)


def _warn_of_objections(run: Run, settings: Settings, data: Preparation) -> None:
    workload = workload_of(settings)
    read_samples = workload.read_samples
    dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
    ours = healing(
        lambda: exposure_of_run(run, data.fingerprint, read_samples),
        dataset,
        lambda: prepare_for_training(settings),
    )
    registry = Registry(settings.store, settings.name)
    measure = workload.measure
    found = forecast(registry, ours, run.parent(), measure, settings.promotion, read_samples)
    if found.changes:
        changed = found.changes.describe(measure.unit)
        log.info("Compared with the data of %s, it has %s", found.champion, changed)
    for warning in found.warnings:
        log.warning(warning)
