"""A rank's training job: resume, train, and store the weights."""

import logging
from collections.abc import Callable
from contextlib import closing

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.distributed.exchange import sum_arrays, world
from thorflow.distributed.jobs import ModelRef, Progress, TrainJob, TrainResult
from thorflow.optim.schedules import run_length
from thorflow.store.bundle import open_bundle, write_bundle
from thorflow.store.folder import Folder
from thorflow.training.assemble import build_step
from thorflow.training.checkpoints import Checkpoints
from thorflow.training.loop import Loop
from thorflow.training.step import read

log = logging.getLogger(__name__)

KIND, VERSION = "trained", 1
WEIGHTS = "weights.safetensors"


def train(job: TrainJob, report: Callable[[Progress], None]) -> TrainResult:
    dataset = PreparedDataset(job.dataset.store, job.dataset.fingerprint)
    loop = _run(job, dataset, report)
    folder = Folder(job.run_url) / "trained"
    if world()[0] == 0:
        _store(loop, folder)
    sum_arrays([np.zeros(1, np.float32)])  # the other ranks wait here for the weights
    bundle = open_bundle(folder, KIND, VERSION)
    if bundle is None:
        raise OSError(f"This rank can't see {folder.url}; all ranks must share the store")
    model = ModelRef(
        weights_url=bundle.url(WEIGHTS),
        weights_sha256=bundle.sha256(WEIGHTS),
        model=job.settings.model,
        classes=dataset.classes,
        preprocessing=job.settings.data.preprocessing,
    )
    return TrainResult(model=model, **bundle.meta)


def _run(job: TrainJob, dataset: PreparedDataset, report: Callable[[Progress], None]) -> Loop:
    settings, (rank, ranks) = job.settings, world()
    split = dataset.split("train")
    order = SampleOrder(len(split), settings.train.batch_size, settings.seed)
    length = run_length(settings, order)
    step = build_step(settings, len(dataset.classes), length)
    checkpoints = Checkpoints(Folder(job.run_url) / "checkpoints", settings.checkpoint.keep)
    writer = checkpoints if rank == 0 else None
    loop = Loop(
        step, length.steps, order.batch_size, report, writer, settings.checkpoint.every_steps
    )
    if checkpoint := checkpoints.newest():
        step.restore(checkpoint.state)
        loop.seconds = checkpoint.train_seconds
        log.info("Continuing from the checkpoint of step %d", checkpoint.step)
    del checkpoint
    _check_same_step(step.steps)
    steps = range(step.steps, length.steps)
    with closing(training_batches(split, order, settings.data, steps, rank, ranks)) as batches:
        loop.run(batches)
    return loop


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
        "train_seconds": loop.seconds,
        "waiting_seconds": loop.waiting_seconds,
        "skipped_steps": int(read(step.loss_scale.skipped)),
        "refreshes": step.optimizer.refreshes,
    }
    write_bundle(folder, KIND, VERSION, {WEIGHTS: safetensors.numpy.save(weights)}, meta)
