from prefect.events import emit_event
from prefect.runtime import flow_run

from thorflow.distributed import cluster
from thorflow.distributed.jobs import EvaluateJob, Evaluation, ModelRef, TrainResult
from thorflow.distributed.plan import ClusterPlan
from thorflow.records.preparation import Preparation
from thorflow.registry.promotion import offer
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry
from thorflow.report.content import describe_version
from thorflow.report.files import write_report
from thorflow.settings import Settings
from thorflow.storage.provenance import provenance
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import current_attempt
from thorflow.tasks.stage import log, stage
from thorflow.tasks.summary import Publication, RunSummary, summarize
from thorflow.training.history import History
from thorflow.training.trained import open_trained

REFUSED_EVENT = "thorflow.promotion.refused"


@stage
def publish_model(
    settings: Settings,
    data: Preparation,
    plan: ClusterPlan,
    trained: TrainResult,
    test: EvaluateJob,
    scores: Evaluation,
) -> RunSummary:
    """Store an immutable version with its report, and make it champion if it passes the gate."""
    run = Run.of(settings)
    registry = Registry(settings.store, settings.name)

    def score(champion: ModelRef) -> Evaluation:
        log.info("Evaluating the champion on the new validation data.")
        job = test.model_copy(update={"model": champion, "known_classes_only": True})
        return cluster.evaluate(plan, job)

    def publish() -> Publication:
        if turn := current_attempt().turn:
            turn.confirm()
        parent = run.parent()
        record = {
            "metrics": scores.model_dump(),
            "training": trained.model_dump(exclude={"model"})
            | plan.model_dump(include={"device", "standard_operators"}),
            "settings": settings.model_dump(),
            "dataset": data.model_dump(exclude={"classes", "skipped", "example_image"}),
            "parent": parent and parent.title,
            "flow_run_id": flow_run.id,
            **provenance(),
        }
        version = registry.publish(run.id, trained.model, record)
        verdict = offer(registry, version, settings.promotion, score)
        if verdict.promoted:
            log.info("Published %s as champion. %s", version, verdict.reason)
        else:
            log.warning("Published %s, but not as champion. %s", version, verdict.reason)
            resource = {"prefect.resource.id": f"thorflow.model.{settings.name}"}
            payload = {"model": str(version), "reason": verdict.reason}
            emit_event(REFUSED_EVENT, resource, payload=payload)
        report = describe_version(version, History.of(open_trained(run.folder)), verdict)
        report_url = write_report(version.bundle.folder, report)
        show_report(report, report_url)
        return Publication(
            version=version.number,
            model_url=version.bundle.folder.url,
            weights_url=version.ref.weights_url,
            report_url=report_url,
            promoted=verdict.promoted,
            promotion_reason=verdict.reason,
        )

    run.once("publish", Publication, publish)
    return summarize(run)
