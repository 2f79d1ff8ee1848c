from thorflow.errors import CorruptError, InputError
from thorflow.records.preparation import Preparation
from thorflow.registry.gate.ancestry import exposure_of_run
from thorflow.registry.gate.judge import data_objections, validation_objections
from thorflow.registry.lineage import find_parent
from thorflow.registry.promotion import contender
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry
from thorflow.settings import Settings
from thorflow.tasks.healing import healing
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import DatasetRef
from thorflow.workloads.catalog import prepare_for_training, workload_of


@stage
def open_run(settings: Settings, data: Preparation) -> None:
    """Record what the run begins with, and say at once what the gate will hold against its data."""
    run = Run.of(settings)
    run.begin(settings, data.fingerprint, None if run.start() else find_parent(settings))
    run.once("prepare", Preparation, lambda: data)
    if not run.has_finished("train"):
        for objection in _objections(run, settings, data):
            log.warning("This run will not become champion. %s", objection)


def _objections(run: Run, settings: Settings, data: Preparation) -> list[str]:
    workload = workload_of(settings)
    read_samples = workload.read_samples
    dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
    ours = healing(
        lambda: exposure_of_run(run, data.fingerprint, read_samples),
        dataset,
        lambda: prepare_for_training(settings),
    )
    rules, unit = settings.promotion, workload.measure.unit
    objections = validation_objections(ours, rules, unit)
    registry = Registry(settings.store, settings.name)
    if (number := registry.champion.version()) is None:
        return objections
    try:
        champion = registry.restored(number)
        lost, changes = data_objections(ours, contender(champion, read_samples), rules, unit)
    except (CorruptError, InputError) as error:
        return [*objections, f"The champion, version {number}, can't be compared: {error}"]
    if changes:
        log.info("Compared with the data of %s, it has %s", champion, changes.describe(unit))
    return objections + lost
