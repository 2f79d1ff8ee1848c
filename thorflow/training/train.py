"""A rank's training job: resume, train, and store the weights."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.data.order import SampleOrder
from thorflow.layers.kernels.build import library
from thorflow.optim.schedules import run_length
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.records.model import KeptEpoch, StoredFile
from thorflow.records.run import Trained, TrainResult
from thorflow.registry.best import BestEpochs
from thorflow.registry.checkpoints import Checkpoints
from thorflow.registry.curves import Curves
from thorflow.registry.trained import GRAPH, model_in, open_trained, write_trained
from thorflow.settings import Settings
from thorflow.storage.document import sha256
from thorflow.storage.folder import Folder
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.user_source import Sources, require_sources, sources_of
from thorflow.training.arithmetic import (
    describe_arithmetic,
    tell_of_slower_kernels,
    warn_of_other_arithmetic,
)
from thorflow.training.feeding import as_tensors, sink_batches
from thorflow.training.graphs import reused_graphs
from thorflow.training.inherit import inherit
from thorflow.training.jobs import EvaluateJob, Progress, TrainJob, scores_each_epoch
from thorflow.training.loop import Loop
from thorflow.training.objective import Evaluator, Objective
from thorflow.training.profiling import Recorder
from thorflow.training.resuming import Saver, resume
from thorflow.training.shared_memory import ranks_share_a_machine
from thorflow.training.step import TrainStep, read
from thorflow.training.validation import Validation


def train(
    job: TrainJob,
    objective: Objective,
    make_evaluator: Callable[[EvaluateJob], Evaluator],
    report: Callable[[Progress], None],
) -> TrainResult:
    folder = Folder(job.run_url)
    heart.expect_delay()
    # Now, since MindSpore reads the user's source when it compiles, and that may be edited later.
    graph = objective.graph()
    with scratch_folder() as scratch:
        # The evaluator gets each epoch's weights from the step, so this names none.
        untrained = objective.model.with_weights("", "", _local_copy(graph, scratch))
        test = EvaluateJob.after(job.settings, untrained, job.dataset)
        if job.criterion and job.selection:
            test = test.of_run(job.settings, job.criterion, job.selection)
        loop, kept = _run(job, objective, partial(make_evaluator, test), report)
    _store(loop, objective, kept, folder, graph)
    heart.expect_delay()
    sum_arrays([np.zeros(1, np.float32)])  # the other ranks wait here for the weights
    bundle = open_trained(folder)
    if bundle is None:
        raise OSError(f"This rank can't see {folder.url}; all ranks must share the store")
    model = model_in(bundle, objective.model)
    return TrainResult(model=model, **bundle.meta.model_dump())


def _local_copy(graph: bytes | None, scratch: Path) -> StoredFile | None:
    if graph is None:
        return None
    (scratch / GRAPH).write_bytes(graph)
    return StoredFile(url=str(scratch / GRAPH), sha256=sha256(graph))


def _run(
    job: TrainJob,
    objective: Objective,
    make_evaluator: Callable[[], Evaluator],
    report: Callable[[Progress], None],
) -> tuple[Loop, KeptEpoch | None]:
    settings = job.settings
    folder = Folder(job.run_url)
    saving = job.settings.checkpoint
    batch_size = settings.train.batch_size
    began = time.monotonic()
    objective.prepare(job.parent)
    preparing = time.monotonic() - began
    order = SampleOrder(objective.samples, batch_size, settings.seed, settings.data.shuffle_window)
    length = run_length(settings, order)
    step = objective.build(length)
    checkpoints = Checkpoints(folder / "checkpoints", saving.keep, BestEpochs(folder))
    arithmetic = describe_arithmetic(settings, step)
    tell_of_slower_kernels(step)
    saver = Saver(step, checkpoints, objective.model, arithmetic)
    intervals = [saving.every_steps, *([length.steps_per_epoch] if saving.each_epoch else [])]
    loop = Loop(
        step, length.steps, batch_size, report, saver, intervals, Curves.empty(length.steps)
    )
    if checkpoint := resume(step, checkpoints):
        loop.seconds = checkpoint.train_seconds
        loop.history = checkpoint.history or loop.history
        loop.best = checkpoint.best if world()[0] == 0 else None
        warn_of_other_arithmetic(checkpoint.arithmetic, arithmetic)
        saver.follow(checkpoint)
    elif job.parent:
        inherit(step, objective, job.parent, settings.train.new_head, job.optimizer_state)
        step.take(objective.first_weights())
        loop.seconds = preparing
    del checkpoint
    loop.between_steps.append(objective.start_step)
    if world()[0] == 0:
        loop.between_steps.append(Recorder(settings.cluster.profile, length.steps, folder))
    validation = None
    if scores_each_epoch(settings):
        validation = Validation(job, make_evaluator(), loop, length)
        loop.between_steps.append(validation)
    steps = range(step.steps, length.steps)
    load = partial(objective.batches, order, steps)
    sinks = settings.cluster.sink_data and ms.get_current_device().device_target != "CPU"
    batches = sink_batches(load, len(steps) * step.micro_batches) if sinks else as_tensors(load())
    sources = sources_of(settings) if job.sources is None else job.sources
    graphs = _graphs_of(step, settings, objective, sources)
    with closing(batches), reused_graphs(graphs) as keep:

        def after_compiling() -> None:
            require_sources(settings, sources)
            keep()

        loop.after_compiling = after_compiling
        loop.run(batches)
    return loop, validation.kept() if validation else None


def _graphs_of(
    step: TrainStep, settings: Settings, objective: Objective, sources: Sources
) -> list[Any] | None:
    # With these, the graphs' order depends on the step at which the attempt begins.
    unsteady = settings.data.augmentation.earlier_sizes or scores_each_epoch(settings)
    if unsteady or not objective.has_steady_graphs or not settings.cluster.reuse_graphs:
        return None
    return [
        settings.model_dump(include={"optimizer", "train", "exchange", "cluster"}),
        settings.data.augmentation.model_dump(),
        objective.model.model_dump(),
        objective.constants(),
        sources,
        step.optimizer.wants_probes(step.steps),
        step.optimizer.tuned and str(library()),
        ranks_share_a_machine(),
    ]


def _store(
    loop: Loop, objective: Objective, kept: KeptEpoch | None, folder: Folder, graph: bytes | None
) -> None:
    step = loop.step
    (rank, ranks) = world()
    weights = step.weights()
    state = step.optimizer_state()
    if rank == 0:
        ending = objective.end(loop.best.weights if loop.best else weights)
        counts = Trained(
            head_check=ending.head_check,
            steps=step.steps,
            ranks=ranks,
            train_seconds=loop.seconds,
            waiting_seconds=loop.waiting_seconds,
            skipped_steps=int(read(step.loss_scale.skipped)),
            refreshes=step.optimizer.refreshes,
            stopped_at_epoch=loop.stopped_at_epoch,
            kept=kept,
            earlier_code=loop.saver.earlier_code,
            last_code=loop.saver.code,
        )
        files = {**ending.files, GRAPH: graph} if graph else ending.files
        write_trained(folder, ending.weights, state, loop.history, counts, files)
