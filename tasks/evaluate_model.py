from thorflow.cluster.plan import ClusterPlan
from thorflow.records.evaluation import Evaluation
from thorflow.registry.outputs import write_outputs
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.evaluation_data import prepare_for_evaluation
from thorflow.tasks.healing import healing
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import EvaluateJob
from thorflow.workloads.catalog import prepare_for_training, workload_named
from thorflow.workloads.jobs import examine
from thorflow.workloads.workload import Watcher


@stage
def evaluate_model(
    job: EvaluateJob, plan: ClusterPlan, source: str, settings: Settings | None = None
) -> Evaluation:
    """Score the validation data. Given a run's settings, do so once for that run."""
    workload = workload_named(job.model.workload)

    def prepare_again() -> None:
        if settings:
            prepare_for_training(settings)
        else:
            prepare_for_evaluation(source, job.dataset.store, job.model, Watcher())

    def evaluate() -> Evaluation:
        log.info("Evaluating.")
        result = healing(lambda: examine(plan, job), job.dataset, prepare_again)
        if settings:
            write_outputs(Run.of(settings), job.model, result.output_array())
        return result.scores

    scores = Run.of(settings).once("evaluate", Evaluation, evaluate) if settings else evaluate()
    metric, unit = workload.measure.metric, workload.measure.unit
    shown = metric.show(scores.metrics[metric.name])
    log.info("%s is %s on %d %s.", metric.title, shown, scores.samples, unit)
    return scores
