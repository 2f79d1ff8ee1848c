"""What a run is about to do, and what is wrong with that."""

from dataclasses import dataclass

from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.data.order import SampleOrder
from thorflow.optim.schedules import run_length
from thorflow.registry.lineage import first_weights
from thorflow.registry.versions import Registry
from thorflow.settings import Settings
from thorflow.settings.stored import changes, to_values
from thorflow.workloads.catalog import workload_of

_FEW_STEPS = 20
_SECONDS_TO_COMPILE = 15
_DECIDE_THE_PACE = (
    "model.", "data.preprocessing.size", "train.batch_size", "train.precision",
    "train.frozen_stages", "train.recompute", "optimizer.name", "cluster.kernels",
)  # fmt: skip


@dataclass(frozen=True)
class TrainingPlan:
    steps: int
    seconds: float | None
    """None if only the first steps can tell."""
    description: str
    warnings: list[str]


def plan_training(settings: Settings, fingerprint: str, cluster: ClusterPlan) -> TrainingPlan:
    workload = workload_of(settings)
    train = settings.train
    dataset = PreparedDataset(settings.store, fingerprint, settings.cluster.cache)
    samples = workload.planner.trained_samples(settings, dataset)
    steps = run_length(settings, SampleOrder(samples, train.batch_size, settings.seed)).steps
    warnings = _of_length(settings, steps) + workload.planner.check(settings, dataset)
    seconds = _seconds(settings, cluster, steps)
    optimizers = " and ".join(settings.optimizer.names).upper()
    description = (
        f"The plan: {settings.model.name}{workload.planner.describe_input(settings)}, from "
        f"{first_weights(settings) or 'new weights'}, with {optimizers} on {cluster.ranks} "
        f"{cluster.device} rank(s). {train.epochs:g} epoch(s) are {steps:,} steps of "
        f"{train.batch_size} {workload.measure.unit}. {_in_words(seconds)}"
    )
    return TrainingPlan(steps, seconds, description, warnings)


def _of_length(settings: Settings, steps: int) -> list[str]:
    warnings = []
    if steps < _FEW_STEPS:
        warnings.append(
            f"The run has only {steps} step(s), which is too few to learn much. Raise "
            "train.epochs, or lower train.batch_size."
        )
    interval = settings.optimizer.thor.interval
    if "thor" in settings.optimizer.names and interval >= steps:
        warnings.append(
            f"optimizer.thor.interval is {interval}, so THOR would take all {steps} step(s) with "
            "the curvature of the first. Lower it, or set it to auto."
        )
    return warnings


def _seconds(settings: Settings, cluster: ClusterPlan, steps: int) -> float | None:
    if pace := _last_seconds_per_step(settings, cluster):
        return steps * pace
    per_sample = workload_of(settings).planner.seconds_per_sample(settings, cluster)
    if per_sample is None:
        return None
    return _SECONDS_TO_COMPILE + steps * settings.train.batch_size * per_sample


def _last_seconds_per_step(settings: Settings, cluster: ClusterPlan) -> float | None:
    registry = Registry(settings.store, settings.name)
    last = registry.find_if_readable(max(registry.numbers(), default=None))
    if not (last and last.record.settings and (training := last.record.training)):
        return None
    changed = changes(last.record.settings, to_values(settings))
    if any(change.key.startswith(_DECIDE_THE_PACE) for change in changed):
        return None
    # A short run's time is mostly compilation.
    is_alike = (training.device, training.ranks) == (cluster.device, cluster.ranks)
    return training.train_seconds / training.steps if is_alike and training.steps >= 50 else None


def _in_words(seconds: float | None) -> str:
    if seconds is None:
        return "The first steps will show how long that takes."
    if seconds < 50:
        return "That should take under a minute."
    amount, unit = (seconds / 60, "minute") if seconds < 2 * 3600 else (seconds / 3600, "hour")
    return f"That should take about {round(amount):,} {unit}{'s' * (round(amount) > 1)}."
