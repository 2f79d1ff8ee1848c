"""What `doctor --train` runs inside the ranks, on made-up numbers."""

import time
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.cluster.heartbeat import heart
from thorflow.doctor.reference import thor_directions
from thorflow.optim.thor import Thor
from thorflow.parallel.collectives import broadcast, gather, sum_arrays, swap, world
from thorflow.registry.checkpoints import Checkpoint, Checkpoints
from thorflow.settings import Settings, ThorOptions
from thorflow.storage.folder import Folder
from thorflow.tensors.parameters import overwrite
from thorflow.training.feeding import Batches, as_tensors, sink_batches
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.step import TrainStep, read
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.on_ranks import runtime_of

Json = dict[str, Any]

_TIMED_NUMBERS = 2**22
_WARM_STEPS = 2
_TIMED_STEPS = 5
_FEW_SAMPLES = 2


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
    (rank, ranks) = world()
    random = np.random.default_rng(0)
    images = random.standard_normal((4 * ranks, 3, 8, 8), np.float32)
    labels = random.integers(0, 4, len(images), np.int32)
    own = [Tensor(np.split(each, ranks)[rank]) for each in (images, labels)]
    network = _Small()
    rate = 0.1
    damping = 0.03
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


def step_time(job: Json) -> Json | None:
    settings = Settings.model_validate(job["settings"])
    runtime = runtime_of(workload_of(settings))
    sample = runtime.sample_step(settings, job["images"])
    if sample is None:
        return None
    step, made_up = sample
    began = time.perf_counter()
    seconds = _seconds_of_a_step(step, made_up, job["sink"])
    compiling = time.perf_counter() - began - _TIMED_STEPS * seconds
    answer = {"skipped": int(read(step.loss_scale.skipped)), "steps": step.steps}
    # With hardly any arithmetic left, what remains is launching operators, and the exchange.
    few = tuple(array[:_FEW_SAMPLES] for array in made_up)
    is_fewer = job["images"] >= 2 * _FEW_SAMPLES
    return answer | {
        "compiling": compiling,
        "seconds": seconds,
        "host_seconds": _seconds_of_a_step(step, few, False) if is_fewer else None,
        "input_seconds": runtime.input_seconds(settings, job["images"]),
    }


def _seconds_of_a_step(step: TrainStep, arrays: tuple[np.ndarray, ...], sink: bool) -> float:
    """As in training, the host does not wait for the device between steps."""
    count = _WARM_STEPS + _TIMED_STEPS

    def load() -> Batches:
        return (arrays for _ in range(count))

    for index, batch in enumerate(sink_batches(load, count) if sink else as_tensors(load()), 1):
        heart.expect_delay()
        loss = step(*batch)
        if index in (_WARM_STEPS, count):
            read(loss)
            ended = time.perf_counter()
        if index == _WARM_STEPS:
            began = ended
    return (ended - began) / _TIMED_STEPS


def overflow(job: Json) -> bool:
    """Whether a product too large for float16 shows as not finite."""
    large = Tensor(np.full((16, 16), 60_000, np.float16))
    return not ops.isfinite(ops.matmul(large, large).to(ms.float32).sum()).asnumpy()


def _error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    shares = [np.abs(a - e).max() / np.abs(e).max() for a, e in zip(actual, expected, strict=True)]
    return float(np.nan_to_num(np.max(shares), nan=1))
