import contextlib
import shlex
from contextlib import closing

from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import CorruptError
from thorflow.records.evaluation import Evaluation
from thorflow.records.preparation import Preparation
from thorflow.records.run import Publication, TrainResult
from thorflow.registry.curves import Curves
from thorflow.registry.events import EventFiles
from thorflow.registry.runs import Run
from thorflow.registry.slimming import put_back_weights
from thorflow.registry.trained import open_trained
from thorflow.report.content import epoch_rows
from thorflow.report.tensorboard import LiveCurves
from thorflow.settings import Settings
from thorflow.storage.bundle import is_verified
from thorflow.tasks.healing import healing
from thorflow.tasks.progress import ProgressReport
from thorflow.tasks.scoring import criterion_of_run, selection_of_run
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import (
    Criterion,
    DatasetRef,
    Progress,
    TrainJob,
    chooses_epoch,
    scores_each_epoch,
)
from thorflow.workloads import jobs
from thorflow.workloads.catalog import prepare_for_training, workload_of


@stage
def train_model(settings: Settings, data: Preparation, plan: ClusterPlan) -> TrainResult:
    """Train on the ranks. A retry continues from the newest checkpoint."""
    run = Run.of(settings)
    if not (run.result("evaluate", Evaluation) and run.result("publish", Publication)):
        put_back_weights(run)
    if _has_lost_its_weights(run):
        log.warning("The run's final weights are damaged. Training again from its last checkpoint.")
        run.forget("evaluate")
        run.forget("train")
    return run.once("train", TrainResult, lambda: _train(run, _job(run, settings, data), plan))


def _job(run: Run, settings: Settings, data: Preparation) -> TrainJob:
    parent = run.parent()
    return TrainJob(
        settings=settings,
        dataset=DatasetRef(store=settings.store, fingerprint=data.fingerprint),
        run_url=run.folder.url,
        parent=parent.model if parent else None,
        optimizer_state=parent.optimizer_state if parent else None,
        sources=run.sources(),
        criterion=_criterion(settings),
    )


def _criterion(settings: Settings) -> Criterion:
    criterion = criterion_of_run(settings)
    now = workload_of(settings).measure_by(settings.promotion.metric).metric
    if chooses_epoch(settings) and criterion.name != now.name:
        log.info("The run began with %s, so that still chooses its epoch.", criterion.name)
    return criterion


def _with_selection(job: TrainJob) -> TrainJob:
    if not scores_each_epoch(job.settings):
        return job
    selection = selection_of_run(job.settings, job.dataset.fingerprint)
    return job.model_copy(update={"selection": selection})


def _train(run: Run, job: TrainJob, plan: ClusterPlan) -> TrainResult:
    settings = job.settings
    workload = workload_of(job.settings)
    files = EventFiles(run.folder)
    bar = ProgressReport("Training")
    live = LiveCurves(files)

    def report(progress: Progress) -> None:
        live.add(progress.points)
        loss = "not finite" if progress.loss is None else f"{progress.loss:.3f}"
        detail = f"loss {loss}  {progress.images_per_second:,.1f} {workload.measure.unit}/s"
        bar(progress.step, progress.total_steps, detail)

    optimizers = " and ".join(settings.optimizer.names).upper()
    log.info("Training %s with %s.", settings.model.name, optimizers)
    log.info("To follow its curves: tensorboard --logdir %s", shlex.quote(files.folder.url))
    with closing(live):
        result = healing(
            lambda: jobs.train(plan, _with_selection(job), report),
            job.dataset,
            lambda: prepare_for_training(settings),
        )
        with contextlib.suppress(CorruptError):  # Publishing warns of it.
            if history := Curves.of(open_trained(run.folder)):
                live.add(history.points(settings.train.batch_size))
    for title, text in epoch_rows(workload, result.model_dump()):
        log.info("%s: %s.", title, text)
    return result


def _has_lost_its_weights(run: Run) -> bool:
    result = None if run.has_finished("publish") else run.result("train", TrainResult)
    if result is None:
        return False
    model = result.model
    has_graph = model.graph is None or is_verified(model.graph.url, model.graph.sha256)
    return not (has_graph and is_verified(model.weights_url, model.weights_sha256))
