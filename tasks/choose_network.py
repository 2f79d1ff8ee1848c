from thorflow.recipes.candidates import candidate_settings
from thorflow.settings import Settings
from thorflow.tasks.stage import stage


@stage
def choose_network(settings: Settings) -> list[Settings]:
    """Fetch the weights that the run could start from, and take their networks."""
    return candidate_settings(settings)
