from thorflow.doctor.patterns import check_patterns
from thorflow.settings import Settings
from thorflow.settings.stored import functions_of
from thorflow.tasks.stage import stage
from thorflow.workloads.jobs import dry_run


@stage
def check_recipe(settings: Settings) -> None:
    """Refuse, before any data is read, what training would refuse."""
    if functions_of(settings):
        dry_run(settings)  # With the patterns.
    else:
        check_patterns(settings)
