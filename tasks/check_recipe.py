from thorflow.doctor.patterns import check_patterns
from thorflow.settings import Settings
from thorflow.tasks.stage import stage


@stage
def check_recipe(settings: Settings) -> None:
    """Refuse, before any data is read, what training would refuse."""
    check_patterns(settings)
