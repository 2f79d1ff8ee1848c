from thorflow.recipes.automatic import settle_network
from thorflow.settings import Settings
from thorflow.tasks.stage import stage


@stage
def choose_network(settings: Settings) -> Settings:
    """Fetch the weights to start from, if the store lacks them, and take their network."""
    return settle_network(settings)
