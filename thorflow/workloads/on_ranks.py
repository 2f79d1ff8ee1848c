"""The jobs as a rank sees them, from JSON to JSON. Each goes to its workload's runtime."""

import pkgutil
from collections.abc import Callable

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset
from thorflow.parallel.collectives import world
from thorflow.records.run import TrainResult
from thorflow.registry.gate.measure import Answers
from thorflow.registry.trained import stored_weights
from thorflow.storage.user_source import require_sources
from thorflow.training import train as training
from thorflow.training.jobs import (
    LEFT_OUT,
    DryRunJob,
    EvaluateJob,
    ExportJob,
    GateEvaluation,
    PredictJob,
    Progress,
    SearchJob,
    TrainJob,
)
from thorflow.training.objective import Evaluator, Weights
from thorflow.workloads.catalog import workload_named, workload_of
from thorflow.workloads.predictions import Json
from thorflow.workloads.runtime import Runtime
from thorflow.workloads.selection import measured, share_intervals
from thorflow.workloads.workload import Workload


def runtime_of(workload: Workload) -> Runtime:
    return pkgutil.resolve_name(workload.runtime)()


def train(job: TrainJob, report: Callable[[Progress], None]) -> TrainResult:
    settings = job.settings
    runtime = runtime_of(workload_of(job.settings))
    if job.sources is not None:
        require_sources(settings, job.sources)
    dataset = PreparedDataset(job.dataset.store, job.dataset.fingerprint, settings.cluster.cache)
    objective = runtime.objective(settings, dataset)
    return training.train(job, objective, lambda test: _evaluator(test, dataset), report)


def evaluate_samples(job: EvaluateJob) -> GateEvaluation:
    dataset = PreparedDataset(job.dataset.store, job.dataset.fingerprint, job.cache)
    result = _evaluator(job, dataset)(stored_weights(job.model))
    if not (job.selection and result.scores.samples):
        return result
    heart.expect_delay()
    workload = workload_named(job.model.workload)
    intervals = share_intervals(workload, _answers(job, dataset, result), result.scores)
    return result.with_scores(intervals=intervals)


def _evaluator(job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
    """Whatever the workload's own does, its scores count only the job's selection."""
    workload = workload_named(job.model.workload)
    evaluate = runtime_of(workload).evaluator(job, dataset)
    if (selection := job.selection) is None:
        return evaluate

    def evaluate_selection(weights: Weights) -> GateEvaluation:
        result = evaluate(weights)
        if result.scores.samples > (selection.folds() != LEFT_OUT).sum():
            scores = measured(workload, _answers(job, dataset, result))
            result = result.model_copy(update={"scores": scores})
        return result.with_scores(left_out=selection.left_out)

    return evaluate_selection


def _answers(job: EvaluateJob, dataset: PreparedDataset, result: GateEvaluation) -> Answers:
    samples = workload_named(job.model.workload).samples(dataset, "val")
    return Answers(job.model, samples, result.output_array())[job.scored(len(samples))]


def train_json(job: Json, report: Callable[[Json], None]) -> Json:
    result = train(TrainJob.model_validate(job), lambda progress: report(progress.model_dump()))
    return result.model_dump()


def evaluate_samples_json(job: Json) -> Json | None:
    """All ranks have the same result, and it is large, so only one sends it."""
    result = evaluate_samples(EvaluateJob.model_validate(job))
    return result.model_dump() if world()[0] == 0 else None


def search_json(job: Json) -> Json | None:
    parsed = SearchJob.model_validate(job)
    settings = parsed.entrants[0].settings
    dataset = PreparedDataset(settings.store, parsed.dataset.fingerprint, settings.cluster.cache)
    heart.expect_delay()
    if world()[0]:
        return None
    return runtime_of(workload_of(settings)).search(parsed, dataset).model_dump()


def predict_json(job: Json) -> list[Json]:
    parsed = PredictJob.model_validate(job)
    return runtime_of(workload_named(parsed.model.workload)).predict(parsed)


def export_json(job: Json) -> float:
    parsed = ExportJob.model_validate(job)
    return runtime_of(workload_named(parsed.model.workload)).export(parsed)


def dry_run_json(job: Json) -> None:
    parsed = DryRunJob.model_validate(job)
    require_sources(parsed.settings, parsed.sources)
    runtime_of(workload_of(parsed.settings)).dry_run(parsed.settings)
