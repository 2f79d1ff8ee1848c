"""The tasks of each flow, in their order."""

from prefect.client.schemas.objects import State
from prefect.states import Completed

from thorflow.cluster.calls import keep_ranks
from thorflow.cluster.plan import ClusterPlan
from thorflow.flows.this_run import ThisRun
from thorflow.recipes.load import require_source
from thorflow.records.results import RunSummary, Scores
from thorflow.registry.versions import using_model
from thorflow.report.content import describe_scores
from thorflow.report.settings import describe_settings
from thorflow.settings import Settings
from thorflow.settings.hub import hub_name
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.tasks.artifacts import show_report
from thorflow.tasks.attempt import current_attempt
from thorflow.tasks.check_recipe import check_recipe
from thorflow.tasks.choose_network import choose_network
from thorflow.tasks.clean_up import clean_up
from thorflow.tasks.evaluate_model import evaluate_model
from thorflow.tasks.find_unchanged import find_unchanged
from thorflow.tasks.open_run import open_run
from thorflow.tasks.plan_training import plan_training
from thorflow.tasks.prepare_dataset import prepare_dataset
from thorflow.tasks.publish_model import publish_model
from thorflow.tasks.set_up_cluster import set_up_cluster
from thorflow.tasks.stage import log
from thorflow.tasks.train_model import train_model
from thorflow.tasks.wait_for_turn import wait_for_turn
from thorflow.training.jobs import DatasetRef, EvaluateJob
from thorflow.workloads.catalog import workload_named


def training_stages(
    settings: Settings, recipe: str, this: ThisRun
) -> RunSummary | State[RunSummary]:
    log.info("This is run %s. Set run_id to that to continue it after a stop.", settings.run_id)
    # Before the wait, and again after it, which may have taken a night.
    later = this.superseded_by()
    begun = not later and wait_for_turn(settings)
    if later := later or this.superseded_by():
        return Completed(name="Superseded", message=f"The later run {later} is due as well.")

    was_automatic = bool(settings.automatic)
    if not begun:
        train = settings.train
        if was_automatic or hub_name(train.start_from) or hub_name(train.pretrained):
            settings = choose_network(settings)
        check_recipe(settings)
    # Until the run's record says which dataset it needs.
    with using(Folder(settings.store), datasets=True):
        data = prepare_dataset(require_source(settings), settings.store, settings)
        settings = plan_training(settings, data)
        if was_automatic:
            show_report(describe_settings(settings, recipe), description="Settings, worked out")
        may_skip = settings.skip_unchanged and not (begun or settings.restart_from)
        if may_skip and (last := find_unchanged(settings, data)):
            message = f"Data, settings and code are unchanged since {last.name}@{last.version}."
            log.info(message)
            return Completed(name="Unchanged", message=message, data=last)
        open_run(settings, data)

    with keep_ranks(current_attempt().check):
        plan = set_up_cluster(settings)
        trained = train_model(settings, data, plan)
        dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
        test = EvaluateJob.after(settings, trained.model, dataset)
        scores = evaluate_model(test, plan, require_source(settings), settings)
        model = trained.model.model_copy(update={"calibration": scores.calibration})
        trained = trained.model_copy(update={"model": model})
        summary = publish_model(settings, recipe, data, plan, trained, test, scores)
    current_attempt().deadline = None
    if settings.retention.keep_runs or settings.retention.keep_versions:
        clean_up(settings)
    return summary


def evaluation_stages(model: str, source: str, store: str, plan: ClusterPlan) -> Scores:
    with using_model(model, store) as version, using(Folder(store), datasets=True):
        if version.ref.graph:
            plan = plan.model_copy(update={"standard_operators": True})
        data = prepare_dataset(source, store, version.ref)
        dataset = DatasetRef(store=store, fingerprint=data.fingerprint)
        scores = evaluate_model(EvaluateJob(model=version.ref, dataset=dataset), plan, source)
    workload = workload_named(version.record.workload)
    show_report(describe_scores(workload, str(version), scores, source))
    return Scores.of(workload.name, scores)
