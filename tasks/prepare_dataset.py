import contextlib
from collections.abc import Iterator

from thorflow.data.dataset import is_whole
from thorflow.data.prepare import prepare
from thorflow.errors import CorruptError, InputError
from thorflow.records.columns import Columns
from thorflow.records.preparation import Preparation
from thorflow.registry.runs import Run
from thorflow.report.dataset import report_dataset
from thorflow.settings import DataSettings, Settings
from thorflow.tabular.prepare import prepare_table
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import current_attempt
from thorflow.tasks.progress import ProgressReport
from thorflow.tasks.stage import log, stage


@stage
def prepare_dataset(
    source: str,
    store: str,
    validation_only: bool = False,
    settings: Settings | None = None,
    columns: Columns | None = None,
) -> Preparation:
    """Check the data and write it to the store, unless it is there already.

    `columns` are those of the model to evaluate, if that reads tables.
    """
    data = _prepared_before(settings) if settings else None
    options = settings.data if settings else DataSettings()
    tabular = columns or (settings and settings.is_tabular)
    if data is None and tabular:
        with _pointing_out_spaces(source):
            data = prepare_table(source, store, options, columns, current_attempt().check)
    elif data is None:
        report = ProgressReport("Preparing")
        with _pointing_out_spaces(source):
            data = prepare(
                source, store, validation_only=validation_only, settings=options, report=report
            )
    if not tabular:
        _show_dataset(source, store, data)
    log.info(
        "The data has %d classes, %d training and %d validation %s.",
        *(len(data.classes), data.train_samples, data.val_samples, "rows" if tabular else "images"),
    )
    return data


@contextlib.contextmanager
def _pointing_out_spaces(source: str) -> Iterator[None]:
    """One that was pasted into the form can't be seen there, nor in a message."""
    try:
        yield
    except InputError as error:
        if source == source.rstrip():
            raise
        raise InputError(f"{error} Mind the space at the end of {source!r}.") from error


def _show_dataset(source: str, store: str, data: Preparation) -> None:
    try:
        url, report = report_dataset(store, data, source)
    except CorruptError as error:  # A finished run's dataset may be past its retention.
        log.warning("There is no report of the dataset. %s", error)
    else:
        show_report(report, url, "Dataset")


def _prepared_before(settings: Settings) -> Preparation | None:
    """A run goes on with the images that it began with, though more may have arrived since."""
    run = Run.of(settings)
    start, data = run.start(), run.result("prepare", Preparation)
    if not (start and data) or start.settings.data.source != settings.data.source:
        return None
    if not (run.has_finished("publish") or is_whole(settings.store, data.fingerprint)):
        return None
    log.info("This run has prepared its data already.")
    return data
