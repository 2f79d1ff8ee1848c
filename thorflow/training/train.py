"""A rank's training job: resume, train, and store the weights."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import mindspore as ms
import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.data.order import SampleOrder
from thorflow.layers.kernels.build import library
from thorflow.optim.schedules import run_length
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.records.model import ModelSpec, TrainingCounts
from thorflow.records.run import TrainResult
from thorflow.registry.checkpoints import Checkpoints
from thorflow.registry.curves import Curves
from thorflow.registry.trained import WEIGHTS, open_trained, write_trained
from thorflow.settings import Settings
from thorflow.storage.folder import Folder
from thorflow.training.arithmetic import describe_arithmetic, warn_of_other_arithmetic
from thorflow.training.feeding import as_tensors, sink_batches
from thorflow.training.graphs import reused_graphs
from thorflow.training.inherit import inherit
from thorflow.training.jobs import EvaluateJob, Progress, TrainJob
from thorflow.training.loop import Loop
from thorflow.training.objective import Evaluator, Objective
from thorflow.training.profiling import Recorder
from thorflow.training.resuming import Saver, resume
from thorflow.training.step import TrainStep, read

log = logging.getLogger(__name__)


def train(
    job: TrainJob,
    objective: Objective,
    make_evaluator: Callable[[EvaluateJob], Evaluator],
    report: Callable[[Progress], None],
) -> TrainResult:
    folder = Folder(job.run_url)
    _store(_run(job, objective, make_evaluator, report), folder)
    sum_arrays([np.zeros(1, np.float32)])  # the other ranks wait here for the weights
    bundle = open_trained(folder)
    if bundle is None:
        raise OSError(f"This rank can't see {folder.url}; all ranks must share the store")
    model = objective.model.with_weights(bundle.url(WEIGHTS), bundle.sha256(WEIGHTS))
    return TrainResult(model=model, **bundle.meta.model_dump())


def _run(
    job: TrainJob,
    objective: Objective,
    make_evaluator: Callable[[EvaluateJob], Evaluator],
    report: Callable[[Progress], None],
) -> Loop:
    settings, folder, saving = job.settings, Folder(job.run_url), job.settings.checkpoint
    batch_size = settings.train.batch_size
    order = SampleOrder(objective.samples, batch_size, settings.seed, settings.data.shuffle_window)
    length = run_length(settings, order)
    step, checkpoints = objective.build(length), Checkpoints(folder / "checkpoints", saving.keep)
    arithmetic = describe_arithmetic(settings, step)
    saver = Saver(step, checkpoints, objective.model, arithmetic)
    intervals = [saving.every_steps, *([length.steps_per_epoch] if saving.each_epoch else [])]
    loop = Loop(
        step, length.steps, batch_size, report, saver, intervals, Curves.empty(length.steps)
    )
    if checkpoint := resume(step, checkpoints):
        loop.seconds, loop.history = checkpoint.train_seconds, checkpoint.history or loop.history
        warn_of_other_arithmetic(checkpoint.arithmetic, arithmetic)
    elif job.parent:
        inherit(step, objective, job.parent, settings.train.new_head, job.optimizer_state)
    del checkpoint
    if world()[0] == 0:
        loop.between_steps.append(Recorder(settings.cluster.profile, length.steps, folder))
    if saving.score_each_epoch:
        # The evaluator gets each epoch's weights from the step, so the job names none.
        test = EvaluateJob.after(job.settings, objective.model.with_weights("", ""), job.dataset)
        loop.between_steps.append(_scoring(make_evaluator(test), loop, length.steps_per_epoch))
    steps = range(step.steps, length.steps)
    load = partial(objective.batches, order, steps)
    sinks = settings.cluster.sink_data and ms.get_current_device().device_target != "CPU"
    batches = sink_batches(load, len(steps) * step.micro_batches) if sinks else as_tensors(load())
    with closing(batches), reused_graphs(_graphs_of(step, settings, objective.model)) as keep:
        loop.after_compiling = keep
        loop.run(batches)
    return loop


def _scoring(evaluator: Evaluator, loop: Loop, epoch_steps: int) -> Callable[[int], None]:
    def score(steps: int) -> None:
        if steps and steps % epoch_steps == 0 and not loop.history.has_scores(steps):
            heart.expect_delay()
            metrics = evaluator(loop.step.weights()).scores.metrics
            loop.history.add_scores(steps, metrics)
            figures = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            log.info("Epoch %d: %s", steps // epoch_steps, figures)

    return score


def _graphs_of(step: TrainStep, settings: Settings, model: ModelSpec) -> list[Any] | None:
    # With these, the graphs' order depends on the step at which the attempt begins.
    unsteady = settings.data.augmentation.earlier_sizes or settings.checkpoint.score_each_epoch
    if unsteady or not settings.cluster.reuse_graphs:
        return None
    return [
        settings.model_dump(include={"optimizer", "train", "exchange", "cluster"}),
        settings.data.augmentation.model_dump(),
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
