from thorflow.cluster.plan import ClusterPlan
from thorflow.data.targets.target import Watcher
from thorflow.errors import CorruptError, InputError
from thorflow.records.evaluation import Evaluation
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.outputs import write_outputs
from thorflow.registry.runs import Run
from thorflow.registry.versions import resolve_model
from thorflow.report.calibration import describe_decision
from thorflow.report.content import describe_unscored
from thorflow.settings import Settings
from thorflow.tasks.evaluation_data import prepare_for_evaluation
from thorflow.tasks.healing import healing
from thorflow.tasks.scoring import criterion_of_run, selection_of_run
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import EvaluateJob, GateEvaluation, Selection
from thorflow.workloads.catalog import prepare_for_training, workload_named
from thorflow.workloads.jobs import evaluate_samples
from thorflow.workloads.selection import select
from thorflow.workloads.workload import Workload


@stage
def evaluate_model(
    job: EvaluateJob, plan: ClusterPlan, source: str, settings: Settings | None = None
) -> Evaluation:
    """Score the validation samples that the model has not seen.

    Given a run's settings, do so once for that run, and calibrate its model.
    """
    scores = _of_run(job, plan, settings) if settings else _of_version(job, plan, source)
    workload = workload_named(job.model.workload)
    _log_scores(workload, scores)
    if calibration := scores.calibration:
        decision = workload.decision_rule or describe_decision(job.model.classes, calibration)
        log.info("It is calibrated. Its label is %s.", decision)
    return scores


def _of_run(job: EvaluateJob, plan: ClusterPlan, settings: Settings) -> Evaluation:
    run = Run.of(settings)

    def calibrate_and_score() -> GateEvaluation:
        selection = selection_of_run(settings, job.dataset.fingerprint)
        return evaluate_samples(plan, job.of_run(settings, criterion_of_run(settings), selection))

    def evaluate() -> Evaluation:
        log.info("Evaluating.")
        result = healing(calibrate_and_score, job.dataset, lambda: prepare_for_training(settings))
        write_outputs(run, job.model, result.output_array())
        return result.scores

    recorded = run.result("evaluate", Evaluation)
    if recorded and recorded.left_out is None and not run.has_finished("publish"):
        run.forget("evaluate")  # An earlier release counted every sample.
    return run.once("evaluate", Evaluation, evaluate)


def _of_version(job: EvaluateJob, plan: ClusterPlan, source: str) -> Evaluation:
    def score() -> GateEvaluation:
        return evaluate_samples(plan, job.model_copy(update={"selection": _unseen(job, source)}))

    def prepare_again() -> None:
        prepare_for_evaluation(source, job.dataset.store, job.model, Watcher())

    log.info("Evaluating.")
    return healing(score, job.dataset, prepare_again).scores


def _unseen(job: EvaluateJob, source: str) -> Selection:
    version = resolve_model(job.model.weights_url, job.dataset.store)
    workload = workload_named(job.model.workload)
    try:
        seen_samples = seen_by(version, workload.read_samples)
    except CorruptError as error:
        log.warning("The record of what %s was trained on is lost. %s", version, error)
        seen_samples = None
    samples = workload.read_samples(job.dataset.store, job.dataset.fingerprint, "val")
    own = version.record.metrics
    selection = select(samples, seen_samples, own.fold_calibrations if own else ())
    if selection.left_out.total == len(samples):
        unit = workload.measure.unit
        raise InputError(
            f"{version} was trained on all {len(samples):,} {unit} of {source}, or on their "
            f"copies or groups, so nothing is left to score. Give {unit} that it has not seen."
        )
    return selection


def _log_scores(workload: Workload, scores: Evaluation) -> None:
    unit = workload.measure.unit
    if scores.left_out and (scores.left_out.total or scores.left_out.seen is None):
        log.info("Left out of the score: %s.", describe_unscored(scores.left_out, unit))
    metric = workload.measure.metric
    if metric.name in scores.metrics:
        shown = metric.show(scores.metrics[metric.name])
        log.info("%s is %s on %d %s.", metric.title, shown, scores.samples, unit)
    else:
        log.warning("%s has no value on the %d %s that count.", metric.title, scores.samples, unit)
