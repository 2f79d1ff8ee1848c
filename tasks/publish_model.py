from prefect.runtime import flow_run

from thorflow.data.prepare import Preparation
from thorflow.distributed import cluster
from thorflow.distributed.jobs import EvaluateJob, Evaluation, ModelRef, TrainResult
from thorflow.distributed.plan import ClusterPlan
from thorflow.settings import Section, Settings
from thorflow.store.promotion import promote
from thorflow.store.provenance import provenance
from thorflow.store.registry import Registry
from thorflow.store.runs import Run
from thorflow.tasks.stage import log, stage


class Publication(Section):
    version: int
    model_url: str
    weights_url: str
    promoted: bool
    promotion_reason: str


@stage
def publish_model(
    settings: Settings,
    data: Preparation,
    plan: ClusterPlan,
    trained: TrainResult,
    test: EvaluateJob,
    scores: Evaluation,
) -> Publication:
    """Store an immutable version, and make it champion if it is no worse than the present one."""
    run = Run(settings)
    registry = Registry(settings.store, settings.name)

    def score(champion: ModelRef) -> float:
        log.info("Evaluating the champion on the new validation images.")
        return cluster.evaluate(plan, test.model_copy(update={"model": champion})).top1

    def publish() -> Publication:
        record = {
            "metrics": scores.model_dump(),
            "training": trained.model_dump(exclude={"model"}) | plan.model_dump(),
            "settings": settings.model_dump(),
            "dataset": data.model_dump(exclude={"classes", "skipped", "example_image"}),
            "parent": None,
            "flow_run_id": flow_run.id,
            **provenance(),
        }
        version = registry.publish(run.id, trained.model, record)
        promoted, reason = promote(registry, version, score)
        log.info("Published %s%s. %s", version, " as champion" if promoted else "", reason)
        return Publication(
            version=version.number,
            model_url=version.bundle.folder.url,
            weights_url=version.ref.weights_url,
            promoted=promoted,
            promotion_reason=reason,
        )

    return run.once("publish", Publication, publish)
