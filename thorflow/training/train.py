"""A rank's training job: resume, train, and store the weights."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import mindspore as ms
import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.order import SampleOrder
from thorflow.distributed.exchange import sum_arrays, world
from thorflow.distributed.heartbeat import heart
from thorflow.distributed.jobs import EvaluateJob, Progress, TrainJob
from thorflow.kernels.build import library
from thorflow.optim.schedules import run_length
from thorflow.records.model import ModelRef, TrainingCounts
from thorflow.records.run import TrainResult
from thorflow.settings import Settings
from thorflow.storage.folder import Folder
from thorflow.tabular.workload import Rows
from thorflow.training.arithmetic import describe_arithmetic, warn_of_other_arithmetic
from thorflow.training.checkpoints import Checkpoints
from thorflow.training.evaluate import make_scorer
from thorflow.training.feeding import as_tensors, sunk
from thorflow.training.graphs import reused_graphs
from thorflow.training.history import History
from thorflow.training.inherit import inherit
from thorflow.training.loop import Loop
from thorflow.training.profiling import Recorder
from thorflow.training.resuming import Saver, resume
from thorflow.training.step import TrainStep, read
from thorflow.training.trained import WEIGHTS, open_trained, write_trained
from thorflow.training.workload import Images, Workload

log = logging.getLogger(__name__)


def train(job: TrainJob, report: Callable[[Progress], None]) -> TrainResult:
    settings, folder = job.settings, Folder(job.run_url)
    dataset = PreparedDataset(job.dataset.store, job.dataset.fingerprint, settings.cluster.cache)
    work: Workload = Rows(settings, dataset) if settings.is_tabular else Images(settings, dataset)
    _store(_run(job, work, report), folder)
    sum_arrays([np.zeros(1, np.float32)])  # the other ranks wait here for the weights
    bundle = open_trained(folder)
    if bundle is None:
        raise OSError(f"This rank can't see {folder.url}; all ranks must share the store")
    model = work.model.with_weights(bundle.url(WEIGHTS), bundle.sha256(WEIGHTS))
    return TrainResult(model=model, **bundle.meta.model_dump())


def _run(job: TrainJob, work: Workload, report: Callable[[Progress], None]) -> Loop:
    settings, folder, saving = job.settings, Folder(job.run_url), job.settings.checkpoint
    batch_size = settings.train.batch_size
    order = SampleOrder(work.samples, batch_size, settings.seed, settings.data.shuffle_window)
    length = run_length(settings, order)
    step, checkpoints = work.build(length), Checkpoints(folder / "checkpoints", saving.keep)
    arithmetic = describe_arithmetic(settings, step)
    saver = Saver(step, checkpoints, work.model.spec(), arithmetic)
    intervals = [saving.every_steps, *([length.steps_per_epoch] if saving.each_epoch else [])]
    loop = Loop(
        step, length.steps, batch_size, report, saver, intervals, History.empty(length.steps)
    )
    if checkpoint := resume(step, checkpoints):
        loop.seconds, loop.history = checkpoint.train_seconds, checkpoint.history or loop.history
        warn_of_other_arithmetic(checkpoint.arithmetic, arithmetic)
    elif job.parent:
        inherit(step, work.model, job.parent, settings.train.new_head, job.optimizer_state)
    del checkpoint
    if world()[0] == 0:
        loop.between_steps.append(Recorder(settings.cluster.profile, length.steps, folder))
    if saving.score_each_epoch:
        loop.between_steps.append(_scoring(job, work.model, loop, length.steps_per_epoch))
    steps = range(step.steps, length.steps)
    load = partial(work.batches, order, steps)
    sinks = settings.cluster.sink_data and ms.get_current_device().device_target != "CPU"
    batches = sunk(load, len(steps) * step.pieces) if sinks else as_tensors(load())
    with closing(batches), reused_graphs(_graphs_of(step, settings, work.model)) as keep:
        loop.after_compiling = keep
        loop.run(batches)
    return loop


def _scoring(job: TrainJob, model: ModelRef, loop: Loop, epoch_steps: int) -> Callable[[int], None]:
    cluster = job.settings.cluster
    test = EvaluateJob(
        model=model,
        dataset=job.dataset,
        kernels=cluster.kernels,
        cache=cluster.cache,
        execution=cluster,
    )
    scorer = make_scorer(test)

    def score(steps: int) -> None:
        if steps and steps % epoch_steps == 0 and not loop.history.has_scores(steps):
            heart.expect_delay()
            loop.history.add_scores(steps, scores := scorer(loop.step.weights()).scores)
            figures = f"top-1 {scores.top1:.2%}, top-5 {scores.top5:.2%}"
            log.info(
                "Epoch %d: %s",
                steps // epoch_steps,
                f"AUC {scores.auc:.4f}" if scores.auc else figures,
            )

    return score


def _graphs_of(step: TrainStep, settings: Settings, model: ModelRef) -> list[Any] | None:
    # With these, the graphs' order depends on the step at which the attempt begins.
    unsteady = settings.data.augmentation.earlier_sizes or settings.checkpoint.score_each_epoch
    if unsteady or not settings.cluster.reuse_graphs:
        return None
    return [
        settings.model_dump(include={"optimizer", "train", "exchange", "cluster"}),
        model.model_dump(),
        step.optimizer.wants_probes(step.steps),
        step.optimizer.tuned and str(library()),
    ]


def _store(loop: Loop, folder: Folder) -> None:
    step, (rank, ranks) = loop.step, world()
    weights, state = step.weights(), step.optimizer_state()
    if rank == 0:
        counts = TrainingCounts(
            steps=step.steps,
            ranks=ranks,
            train_seconds=loop.seconds,
            waiting_seconds=loop.waiting_seconds,
            skipped_steps=int(read(step.loss_scale.skipped)),
            refreshes=step.optimizer.refreshes,
        )
        write_trained(folder, weights, state, loop.history, counts)
