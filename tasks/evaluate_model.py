from thorflow.distributed.jobs import EvaluateJob
from thorflow.distributed.plan import ClusterPlan
from thorflow.records.evaluation import Evaluation
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.tabular.either import prepare_for_evaluation, prepare_for_training
from thorflow.tasks.evidence import examine, write_outputs
from thorflow.tasks.healing import healing
from thorflow.tasks.stage import log, stage


@stage
def evaluate_model(
    job: EvaluateJob, plan: ClusterPlan, source: str, settings: Settings | None = None
) -> Evaluation:
    """Score the validation images. Given a run's settings, do so once for that run."""

    def prepare_again() -> None:
        if settings:
            prepare_for_training(settings)
        else:
            prepare_for_evaluation(source, job.dataset.store, job.model)

    def evaluate() -> Evaluation:
        log.info("Evaluating.")
        result = healing(lambda: examine(plan, job), job.dataset, prepare_again)
        if settings:
            write_outputs(Run.of(settings), job.model, result.output_array())
        return result.scores

    scores = Run.of(settings).once("evaluate", Evaluation, evaluate) if settings else evaluate()
    if scores.auc is None:
        log.info("Top-1 is %.2f%% on %d images.", 100 * scores.top1, scores.val_samples)
    else:
        log.info("The AUC is %.4f on %d rows.", scores.auc, scores.val_samples)
    return scores
