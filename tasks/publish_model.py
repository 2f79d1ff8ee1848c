import dataclasses
import logging

import numpy as np
from prefect.events import emit_event
from prefect.runtime import flow_run

from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.data.features import remove_stale_features
from thorflow.errors import CorruptError, InputError, RankError
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import DatasetSummary, ModelRef, Provenance, Training
from thorflow.records.preparation import Preparation
from thorflow.records.results import RunSummary
from thorflow.records.run import Publication, TrainResult
from thorflow.registry.curves import Curves
from thorflow.registry.gate import seen_samples
from thorflow.registry.gate.ancestry import exposure_of_run
from thorflow.registry.gate.verdict import Verdict
from thorflow.registry.label_review import LabelReview
from thorflow.registry.litter import remove_litter
from thorflow.registry.outputs import read_outputs
from thorflow.registry.promotion import offer
from thorflow.registry.runs import Run
from thorflow.registry.slimming import slim
from thorflow.registry.trained import open_trained
from thorflow.registry.versions import ModelVersion, Registry
from thorflow.report.content import describe_version
from thorflow.report.files import write_report
from thorflow.report.label_review import FILE as LABELS_FILE
from thorflow.report.label_review import report_labels
from thorflow.settings import Settings
from thorflow.settings.stored import to_values
from thorflow.storage.provenance import provenance, this_code
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import current_attempt
from thorflow.tasks.referee import moving_aliases
from thorflow.tasks.stage import log, stage
from thorflow.tasks.summary import summarize
from thorflow.training.jobs import DatasetRef, EvaluateJob
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.jobs import evaluate_samples
from thorflow.workloads.predicting.loading import predictor_of
from thorflow.workloads.report_parts import Gallery

REFUSED_EVENT = "thorflow.promotion.refused"


@stage
def publish_model(
    settings: Settings,
    recipe: str,
    data: Preparation,
    plan: ClusterPlan,
    trained: TrainResult,
    test: EvaluateJob,
    scores: Evaluation,
) -> RunSummary:
    """Store an immutable version with its report, and make it champion if it passes the gate."""
    run = Run.of(settings)
    workload = workload_of(settings)
    registry = Registry(settings.store, settings.name)

    def outputs(model: ModelRef, fingerprint: str) -> np.ndarray:
        who = "candidate" if model.weights_sha256 == trained.model.weights_sha256 else "champion"
        whose = "today's" if fingerprint == data.fingerprint else "the champion's"
        log.info("Evaluating the %s on %s validation data.", who, whose)
        dataset = DatasetRef(store=settings.store, fingerprint=fingerprint)
        changes = {"model": model, "dataset": dataset, "known_classes_only": True}
        return evaluate_samples(plan, test.model_copy(update=changes)).output_array()

    def publish() -> Publication:
        if lock := current_attempt().lock:
            lock.confirm()
        parent = run.parent()
        code = this_code()
        if earlier := trained.code_other_than(code):
            log.info("Trained by %s, and published by %s.", " and ".join(map(str, earlier)), code)
        origin = Provenance(
            metrics=scores,
            training=Training(**dict(plan) | dict(trained) | {"earlier_code": earlier}),
            recipe=recipe,
            settings=to_values(settings),
            dataset=DatasetSummary.model_validate(data),
            parent=parent.title if parent else None,
            search=record.search if (record := run.record()) else None,
            sources=run.sources(),
            flow_run_id=flow_run.id,
            **provenance(),
        )
        own = read_outputs(run, trained.model)
        seen = dataclasses.replace(
            exposure_of_run(run, data.fingerprint, workload.read_samples),
            outputs=outputs(trained.model, data.fingerprint) if own is None else own,
        )
        files = {seen_samples.FILE: seen.encode(), **_files_for_serving(trained.model)}
        rules = settings.promotion
        default = workload.measure.metric.name
        measure = workload.measure_by(rules.metric)
        read = workload.read_samples
        with moving_aliases(settings.store, settings.name, run.id):
            version = registry.publish(run.id, trained.model, origin, files)
            verdict = offer(registry, version, measure, rules, read, outputs, default)
        _announce(version, verdict)
        report = describe_version(version, _history(run), verdict, measure)
        report = dataclasses.replace(report, details=[*report.details, *_labels(run, version)])
        report_url = write_report(version.bundle.folder, report)
        show_report(report, report_url)
        return Publication(
            version=version.number,
            model_url=version.bundle.folder.url,
            weights_url=version.ref.weights_url,
            report_url=report_url,
            promoted=verdict.promoted,
            promotion_reason=verdict.reason,
            outcome=verdict.outcome,
            samples_needed=verdict.samples_needed,
        )

    slim(run, run.once("publish", Publication, publish).version, settings.retention)
    remove_litter(run)
    remove_stale_features(registry.store, settings.retention.feature_days)
    return summarize(run)


def _files_for_serving(model: ModelRef) -> dict[str, bytes]:
    try:
        return predictor_of(model.workload).files_to_publish(model)
    except (RankError, CorruptError, InputError) as error:
        log.warning("The version has no ONNX graph, so its first prediction traces one. %s", error)
        return {}


def _announce(version: ModelVersion, verdict: Verdict) -> None:
    """Only a refusal is an alarm."""
    role = " as champion" if verdict.promoted else ", but not as champion"
    headline = f"Published {version}{role}."
    level = logging.WARNING if verdict.outcome == "refused" else logging.INFO
    # A terminal ends with the run's summary, which gives the reason.
    log.log(level, "%s %s", headline, verdict.reason, extra={"on_terminal": headline})
    if verdict.outcome == "refused":
        resource = {"prefect.resource.id": f"thorflow.model.{version.record.name}"}
        payload = {"model": str(version), "reason": verdict.reason}
        emit_event(REFUSED_EVENT, resource, payload=payload)


def _labels(run: Run, version: ModelVersion) -> list[Gallery]:
    assert version.record.dataset is not None
    try:
        if (review := LabelReview.of(open_trained(run.folder))) is None:
            return []
        dataset = PreparedDataset(run.store, version.record.dataset.fingerprint)
        galleries = report_labels(review, dataset, version.bundle.folder)
    except CorruptError as error:
        log.warning("The report has no labels to check. %s", error)
        return []
    if galleries:
        log.info("Labels to check: %s", version.bundle.folder.url_of(LABELS_FILE))
    return galleries


def _history(run: Run) -> Curves | None:
    try:
        return Curves.of(open_trained(run.folder))
    except CorruptError as error:
        log.warning("The report has no curves. %s", error)
        return None
