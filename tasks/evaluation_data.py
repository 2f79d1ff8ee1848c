"""Reads the data for a published model's evaluation as its training data was read."""

from thorflow.data.targets.target import Watcher
from thorflow.errors import InputError
from thorflow.records.model import ModelRef
from thorflow.records.preparation import Preparation
from thorflow.registry.versions import resolve_model
from thorflow.settings import DataSettings
from thorflow.settings.source import READING
from thorflow.settings.stored import values_by_key
from thorflow.tasks.stage import log
from thorflow.workloads.catalog import workload_named


def prepare_for_evaluation(
    source: str, store: str, model: ModelRef, watcher: Watcher
) -> Preparation:
    """A source other than the model's own is read without those settings if they don't fit it."""
    workload = workload_named(model.workload)
    trained = values_by_key(resolve_model(model.weights_url, store).record.settings or {})
    is_its_own = trained["data.source"] == source
    # On other data, these would drop images or garble text for no reason that holds there.
    own_only = ("include", "train_split", "encoding")
    keys = [key for key in READING if is_its_own or key not in own_only]
    settings = DataSettings(**{key: trained[f"data.{key}"] for key in keys})
    if given := settings.model_dump(mode="json", exclude_defaults=True):
        shown = ", ".join(f"data.{key}={value}" for key, value in given.items())
        log.info("Reading the data as for the model's training: %s.", shown)
    if is_its_own:
        settings = settings.model_copy(update={"source": source})
    try:
        return workload.prepare(source, store, settings, watcher, model)
    except InputError as error:
        if is_its_own or not given:
            raise
        log.warning("Those settings do not fit, so it is read without them. %s", error)
        return workload.prepare(source, store, DataSettings(), watcher, model)
