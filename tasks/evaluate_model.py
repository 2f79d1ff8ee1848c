from thorflow.distributed import cluster
from thorflow.distributed.jobs import EvaluateJob, Evaluation
from thorflow.distributed.plan import ClusterPlan
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tasks.stage import log, stage


@stage
def evaluate_model(
    job: EvaluateJob, plan: ClusterPlan, settings: Settings | None = None
) -> Evaluation:
    """Score the validation images. Given a run's settings, do so once for that run."""

    def evaluate() -> Evaluation:
        log.info("Evaluating.")
        return cluster.evaluate(plan, job)

    scores = Run.of(settings).once("evaluate", Evaluation, evaluate) if settings else evaluate()
    if scores.auc is None:
        log.info("Top-1 is %.2f%% on %d images.", 100 * scores.top1, scores.val_samples)
    else:
        log.info("The AUC is %.4f on %d rows.", scores.auc, scores.val_samples)
    return scores
