from thorflow.cluster.plan import ClusterPlan
from thorflow.records.preparation import Preparation
from thorflow.records.run import TrainResult
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.storage.bundle import is_verified
from thorflow.tasks.healing import healing
from thorflow.tasks.progress import ProgressReport
from thorflow.tasks.stage import log, stage
from thorflow.training.jobs import DatasetRef, Progress, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import prepare_for_training, workload_of


@stage
def train_model(settings: Settings, data: Preparation, plan: ClusterPlan) -> TrainResult:
    """Train on the ranks. A retry continues from the newest checkpoint."""
    run = Run.of(settings)
    dataset = DatasetRef(store=settings.store, fingerprint=data.fingerprint)
    parent = run.parent()
    job = TrainJob(
        settings=settings,
        dataset=dataset,
        run_url=run.folder.url,
        parent=parent.model if parent else None,
        optimizer_state=parent.optimizer_state if parent else None,
        sources=run.sources(),
    )
    unit = workload_of(settings).measure.unit
    bar = ProgressReport("Training")

    def report(progress: Progress) -> None:
        loss = "not finite" if progress.loss is None else f"{progress.loss:.3f}"
        detail = f"loss {loss}  {progress.images_per_second:,.1f} {unit}/s"
        bar(progress.step, progress.total_steps, detail)

    def train() -> TrainResult:
        log.info(
            "Training %s with %s.",
            settings.model.name,
            " and ".join(settings.optimizer.names).upper(),
        )
        return healing(
            lambda: jobs.train(plan, job, report),
            dataset,
            lambda: prepare_for_training(settings),
        )

    if _has_lost_its_weights(run):
        log.warning("The run's final weights are damaged. Training again from its last checkpoint.")
        run.forget("evaluate")
        run.forget("train")
    return run.once("train", TrainResult, train)


def _has_lost_its_weights(run: Run) -> bool:
    result = None if run.has_finished("publish") else run.result("train", TrainResult)
    if result is None:
        return False
    model = result.model
    has_graph = model.graph is None or is_verified(model.graph.url, model.graph.sha256)
    return not (has_graph and is_verified(model.weights_url, model.weights_sha256))
