from thorflow.registry.retention import Removed, prune
from thorflow.settings import Settings
from thorflow.tasks.referee import moving_aliases
from thorflow.tasks.stage import log, stage


@stage
def clean_up(settings: Settings) -> Removed:
    """Remove what is past its retention."""
    with moving_aliases(settings.store, settings.name, str(settings.run_id)):
        removed = prune(settings.store, settings.name, settings.retention, by="flow")
    log.info(
        "Removed %d version(s), the checkpoints of %d run(s) and %d dataset(s).",
        *(len(removed.versions), len(removed.runs), len(removed.datasets)),
    )
    return removed
