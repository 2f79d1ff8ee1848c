from thorflow.records.preparation import Preparation
from thorflow.records.results import RunSummary
from thorflow.registry.lineage import repeated_run
from thorflow.settings import Settings
from thorflow.tasks.stage import stage
from thorflow.tasks.summary import summarize


@stage
def find_unchanged(
    settings: Settings, data: Preparation, automatic: frozenset[str]
) -> RunSummary | None:
    """The last finished run's summary, if this one would only repeat it."""
    run = repeated_run(settings, data.fingerprint, automatic)
    return summarize(run).model_copy(update={"unchanged": True}) if run else None
