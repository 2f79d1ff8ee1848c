from thorflow.data.dataset import is_whole
from thorflow.data.targets.target import Watcher
from thorflow.errors import CorruptError
from thorflow.records.model import ModelRef
from thorflow.records.preparation import Preparation
from thorflow.registry.runs import Run
from thorflow.report.dataset import report_dataset
from thorflow.settings import Preprocessing, Settings
from thorflow.settings.stored import values_by_key
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import current_attempt
from thorflow.tasks.evaluation_data import prepare_for_evaluation
from thorflow.tasks.progress import ProgressReport
from thorflow.tasks.stage import log, stage
from thorflow.workloads.catalog import prepare_for_training, workload_named, workload_of
from thorflow.workloads.workload import Workload


@stage
def prepare_dataset(source: str, store: str, purpose: Settings | ModelRef) -> Preparation:
    """Check the data and write it to the store, unless it is there already.

    It is for a run with those settings, or only for the evaluation of that model.
    """
    if isinstance(purpose, Settings):
        inputs = purpose.data.preprocessing
        data = _prepared_before(purpose) or prepare_for_training(purpose, _watcher())
        workload = workload_named(data.workload) if data.workload else workload_of(purpose)
    else:
        workload = workload_named(purpose.workload)
        inputs = Preprocessing(**purpose.model_dump()["preprocessing"] or {})
        data = prepare_for_evaluation(source, store, purpose, _watcher())
    _show_dataset(workload, source, store, data, inputs)
    log.info(
        "The data has %s, %d training and %d validation %s.",
        workload.describe_labels(data.classes),
        *(data.train_samples, data.val_samples, workload.measure.unit),
    )
    return data


def _watcher() -> Watcher:
    return Watcher(ProgressReport("Preparing"), current_attempt().check)


def _show_dataset(
    workload: Workload, source: str, store: str, data: Preparation, inputs: Preprocessing
) -> None:
    try:
        url, report = report_dataset(workload, store, data, source, inputs)
    except CorruptError as error:  # A finished run's dataset may be past its retention.
        log.warning("There is no report of the dataset. %s", error)
        return
    show_report(report, url, "Dataset")


def _prepared_before(settings: Settings) -> Preparation | None:
    """A run goes on with the images that it began with, though more may have arrived since."""
    run = Run.of(settings)
    start = run.start()
    data = run.result("prepare", Preparation)
    if not (start and data) or values_by_key(start.values)["data.source"] != settings.data.source:
        return None
    if not (run.has_finished("publish") or is_whole(settings.store, data.fingerprint)):
        return None
    log.info("This run has prepared its data already.")
    return data
