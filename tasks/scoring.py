"""What a run's scores go by, after each epoch and at its end."""

from thorflow.registry.gate.ancestry import exposure_of_run
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.settings.stored import values_by_key
from thorflow.training.jobs import Criterion, Selection
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.selection import select


def criterion_of_run(settings: Settings) -> Criterion:
    """The metric that the run began with. `promotion` may change, and the model must not."""
    start = Run.of(settings).start()
    name = values_by_key(start.values)["promotion.metric"] if start else settings.promotion.metric
    return Criterion.of(workload_of(settings).measure_by(name).metric)


def selection_of_run(settings: Settings, fingerprint: str) -> Selection:
    seen_samples = exposure_of_run(
        Run.of(settings), fingerprint, workload_of(settings).read_samples
    )
    return select(seen_samples.val, seen_samples)
