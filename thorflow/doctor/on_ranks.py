"""What `doctor --train` runs inside the ranks, on made-up numbers."""

import time
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.distributed.exchange import broadcast, gather, sum_arrays, swap, world
from thorflow.distributed.heartbeat import heart
from thorflow.doctor.reference import thor_directions
from thorflow.models.parameters import overwrite
from thorflow.optim.schedules import RunLength
from thorflow.optim.thor import Thor
from thorflow.settings import Settings, ThorOptions
from thorflow.storage.folder import Folder
from thorflow.training.assemble import build_step
from thorflow.training.checkpoints import Checkpoint, Checkpoints
from thorflow.training.feeding import Batches, as_tensors, sunk
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.step import TrainStep, read

Json = dict[str, Any]

_TIMED_NUMBERS = 2**22
_TIMED_STEPS = 5


class _Small(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 3, pad_mode="valid")
        self.dense = nn.Dense(16, 4, has_bias=False)

    def construct(self, x: Tensor) -> Tensor:
        return self.dense(ops.mean(ops.relu(self.conv(x)), (2, 3)))


def collectives(job: Json) -> Json:
    rank, ranks = world()
    sent = ms.Parameter(np.full(7, rank + 1, np.float32), "sent")
    broadcast([sent])
    own = np.full(_TIMED_NUMBERS, rank + 1, np.float32)
    sum_arrays([own])
    began = time.perf_counter()
    (total,) = sum_arrays([own])
    seconds = time.perf_counter() - began
    right = (total == ranks * (ranks + 1) / 2).all() and (sent.asnumpy() == 1).all()
    right &= (gather(np.array([rank]))[:, 0] == np.arange(ranks)).all()
    right &= (swap(np.arange(ranks)[:, None] + ranks * rank)[:, 0] % ranks == rank).all()
    return {"right": bool(right), "megabytes": own.nbytes / 1e6, "seconds": seconds}


def thor_and_resume(job: Json) -> Json:
    """Each error is a share of the largest expected change."""
    (rank, ranks), random = world(), np.random.default_rng(0)
    images = random.standard_normal((4 * ranks, 3, 8, 8), np.float32)
    labels = random.integers(0, 4, len(images), np.int32)
    own = [Tensor(np.split(each, ranks)[rank]) for each in (images, labels)]
    network, rate, damping = _Small(), 0.1, 0.03
    weights = network.trainable_params()
    first = [random.standard_normal(weight.shape, np.float32) / 4 for weight in weights]
    for weight, values in zip(weights, first, strict=True):
        overwrite(weight, values)
    optimizer = Thor(network, rate, damping, ThorOptions(inversion="products"), tuned=False)
    step = TrainStep(network, SmoothedCrossEntropy(), optimizer)

    def change() -> list[np.ndarray]:
        before = [weight.asnumpy().copy() for weight in weights]
        step(*own)
        return [old - weight.asnumpy() for old, weight in zip(before, weights, strict=True)]

    expected = thor_directions(first[0], first[1], images, labels, damping)
    against_reference = _error(change(), [rate * each for each in expected])
    checkpoints = Checkpoints(Folder(job["folder"]), keep=1)
    if rank == 0:
        checkpoints.save(Checkpoint(step.steps, 0, step.state()))
        checkpoints.wait()
    undisturbed = change()
    change()
    if (saved := checkpoints.newest()) is None:
        raise OSError(f"Rank {rank} finds no checkpoint in {job['folder']}")
    step.restore(saved.state)
    return {"thor": against_reference, "resume": _error(change(), undisturbed)}


def step_time(job: Json) -> Json:
    settings = Settings.model_validate(job["settings"])
    size, random = settings.data.preprocessing.size, np.random.default_rng(world()[0])
    images = random.standard_normal((job["images"], size, size, 3), np.float32)
    labels = random.integers(0, 2, len(images), np.int32)
    count = 2 + _TIMED_STEPS

    def load() -> Batches:
        return ((images, labels) for _ in range(count))

    step, ends = build_step(settings, 2, RunLength(1000, 1000)), [time.perf_counter()]
    for batch in sunk(load, count) if job["sink"] else as_tensors(load()):
        read(step(*batch))
        ends.append(time.perf_counter())
        heart.expect_delay()
    return {
        "compiling": ends[2] - ends[0],
        "seconds": float(np.median(np.diff(ends[2:]))),
        "skipped": int(read(step.loss_scale.skipped)),
        "steps": count,
    }


def _error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    shares = [np.abs(a - e).max() / np.abs(e).max() for a, e in zip(actual, expected, strict=True)]
    return float(np.nan_to_num(np.max(shares), nan=1))
