"""Whether a recipe's patterns fit its network. It needs no data, so it can precede preparation."""

from thorflow.settings import Settings
from thorflow.workloads.jobs import dry_run


def has_patterns(settings: Settings) -> bool:
    optimizer = settings.optimizer
    return bool(optimizer.routes or optimizer.no_decay or optimizer.rate_factors)


def check_patterns(settings: Settings) -> None:
    """Raises the `InputError` that training would. Only with patterns does it start a rank."""
    if has_patterns(settings):
        dry_run(settings)
