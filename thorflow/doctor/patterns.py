"""Whether a recipe's patterns fit its network. It needs no data, so it can precede preparation."""

from thorflow.distributed import cluster
from thorflow.distributed.plan import ClusterPlan
from thorflow.settings import Settings

_ONE_CPU = ClusterPlan(device="CPU", ranks=1, standard_operators=True)


def has_patterns(settings: Settings) -> bool:
    optimizer = settings.optimizer
    return bool(optimizer.routes or optimizer.no_decay or optimizer.rate_factors)


def check_patterns(settings: Settings) -> None:
    """Raises the `InputError` that training would. Only with patterns does it start a rank."""
    if has_patterns(settings):
        cluster.call(_ONE_CPU, "thorflow.doctor.dry_run:build_optimizer", settings.model_dump())
