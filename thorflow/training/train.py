"""A rank's training job: resume, train, and store the weights."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import mindspore as ms
import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.distributed.exchange import sum_arrays, world
from thorflow.distributed.jobs import ModelRef, Progress, TrainJob, TrainResult
from thorflow.kernels.build import library
from thorflow.optim.schedules import run_length
from thorflow.settings import Settings
from thorflow.store.folder import Folder
from thorflow.training.assemble import build_step
from thorflow.training.checkpoints import Checkpoints
from thorflow.training.feeding import as_tensors, sunk
from thorflow.training.graphs import reused_graphs
from thorflow.training.history import History
from thorflow.training.inherit import inherit
from thorflow.training.loop import Loop
from thorflow.training.profiling import Recorder
from thorflow.training.step import TrainStep, read
from thorflow.training.trained import WEIGHTS, open_trained, write_trained

log = logging.getLogger(__name__)


def train(job: TrainJob, report: Callable[[Progress], None]) -> TrainResult:
    dataset = PreparedDataset(
        job.dataset.store, job.dataset.fingerprint, job.settings.cluster.cache
    )
    loop = _run(job, dataset, report)
    folder = Folder(job.run_url)
    if world()[0] == 0:
        _store(loop, folder)
    sum_arrays([np.zeros(1, np.float32)])  # the other ranks wait here for the weights
    bundle = open_trained(folder)
    if bundle is None:
        raise OSError(f"This rank can't see {folder.url}; all ranks must share the store")
    model = ModelRef(
        weights_url=bundle.url(WEIGHTS),
        weights_sha256=bundle.sha256(WEIGHTS),
        model=job.settings.model,
        classes=dataset.classes,
        preprocessing=dataset.preprocessing(job.settings.data.preprocessing),
    )
    return TrainResult(model=model, **bundle.meta)


def _run(job: TrainJob, dataset: PreparedDataset, report: Callable[[Progress], None]) -> Loop:
    settings, (rank, ranks) = job.settings, world()
    split = dataset.split("train")
    order = SampleOrder(
        len(split), settings.train.batch_size, settings.seed, settings.data.shuffle_window
    )
    length = run_length(settings, order)
    step = build_step(settings, len(dataset.classes), length)
    checkpoints = Checkpoints(Folder(job.run_url) / "checkpoints", settings.checkpoint.keep)
    writer = checkpoints if rank == 0 else None
    every, history = settings.checkpoint.every_steps, History.empty(length.steps)
    loop = Loop(step, length.steps, order.batch_size, report, writer, every, history)
    if checkpoint := checkpoints.newest():
        step.restore(checkpoint.state)
        loop.seconds, loop.history = checkpoint.train_seconds, checkpoint.history or history
        log.info("Continuing from the checkpoint of step %d", checkpoint.step)
    elif job.parent:
        inherit(step.network, dataset.classes, job.parent, settings.train.new_head)
    del checkpoint
    _check_same_step(step.steps)
    steps = range(step.steps, length.steps)
    preprocessing = dataset.preprocessing(settings.data.preprocessing)
    data = settings.data.model_copy(update={"preprocessing": preprocessing})
    load = partial(training_batches, split, order, data, steps, rank, ranks)
    sinks = settings.cluster.sink_data and ms.get_current_device().device_target != "CPU"
    batches = sunk(load, len(steps)) if sinks else as_tensors(load())
    if rank == 0:
        loop.between_steps = [Recorder(settings.cluster.profile, length.steps, Folder(job.run_url))]
    with closing(batches), reused_graphs(_graphs_of(step, settings, dataset)) as keep:
        loop.after_compiling = keep
        loop.run(batches)
    return loop


def _graphs_of(step: TrainStep, settings: Settings, dataset: PreparedDataset) -> list[Any] | None:
    # With several sizes, the graphs' order depends on the step at which the attempt begins.
    if not settings.cluster.reuse_graphs or settings.data.augmentation.earlier_sizes:
        return None
    return [
        settings.model_dump(include={"model", "optimizer", "train", "cluster"}),
        settings.data.preprocessing.model_dump(),
        len(dataset.classes),
        step.optimizer.wants_probes(step.steps),
        step.optimizer.tuned and str(library()),
    ]


def _check_same_step(step: int) -> None:
    """Each rank reads the store itself, and a passing fault could send one further back."""
    rank, ranks = world()
    digits = np.zeros((ranks, 2), np.float32)
    digits[rank] = divmod(step, 2**24)  # float32 is exact up to there
    if (sum_arrays([digits])[0] != digits[rank]).any():
        raise OSError("The ranks read different checkpoints from the store")


def _store(loop: Loop, folder: Folder) -> None:
    step = loop.step
    weights = {parameter.name: parameter.asnumpy() for parameter in step.network.get_parameters()}
    meta = {
        "steps": step.steps,
        "ranks": world()[1],
        "train_seconds": loop.seconds,
        "waiting_seconds": loop.waiting_seconds,
        "skipped_steps": int(read(step.loss_scale.skipped)),
        "refreshes": step.optimizer.refreshes,
    }
    write_trained(folder, weights, loop.history, meta)
