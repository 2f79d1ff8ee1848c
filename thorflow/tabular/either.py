"""What is done to a dataset whether it holds images or a table."""

from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.samples import Samples
from thorflow.recipes.load import require_source
from thorflow.records.model import ModelRef
from thorflow.settings import DataSettings, Settings
from thorflow.tabular.identity import row_samples
from thorflow.tabular.prepare import prepare_table


def read_samples(store: str, fingerprint: str, split: str) -> Samples:
    dataset = PreparedDataset(store, fingerprint)
    return row_samples(dataset, split) if dataset.columns else dataset.samples(split)


def prepare_for_training(settings: Settings) -> None:
    source = require_source(settings)
    if settings.is_tabular:
        prepare_table(source, settings.store, settings.data)
    else:
        prepare(source, settings.store, settings=settings.data)


def prepare_for_evaluation(source: str, store: str, model: ModelRef) -> None:
    if model.columns:
        prepare_table(source, store, DataSettings(), model.columns)
    else:
        prepare(source, store, validation_only=True)
