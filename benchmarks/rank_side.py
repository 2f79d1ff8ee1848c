"""What the step benchmarks run inside a rank. The step lives on from call to call."""

import os
import resource
import time
from typing import Any

import numpy as np
from mindspore import Tensor

from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.settings import Execution, Settings
from thorflow.training.runtime import compiled
from thorflow.training.step import read
from thorflow.workloads.classification.training import build_step

Json = dict[str, Any]
_kept: Json = {}


def start(job: Json) -> Json:
    rank, ranks = world()
    if job["pin"]:
        core = sorted(os.sched_getaffinity(0))[rank]
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), {core})
    settings = Settings.model_validate(job["settings"])
    count, size = settings.train.batch_size // ranks, settings.data.preprocessing.size
    random = np.random.default_rng(rank)
    _kept["step"] = build_step(settings, job["classes"], RunLength(10**6, 10**6))
    _kept["images"] = random.standard_normal((count, size, size, 3), np.float32)
    _kept["labels"] = random.integers(0, job["classes"], count, np.int32)
    return {}


def forward(job: Json) -> Json:
    network = _kept["step"].network.set_train(False)

    def logits(images: Tensor) -> Tensor:
        return network(images)

    graph = _kept.setdefault("forward", compiled(logits, Execution()))
    began = time.perf_counter()
    for _ in range(job["steps"]):
        graph(Tensor(_kept["images"])).asnumpy()
    network.set_train()
    return {"seconds": (time.perf_counter() - began) / job["steps"]}


def measure(job: Json) -> Json:
    step = _kept["step"]
    began = time.perf_counter()
    for _ in range(job["steps"]):
        if job["refresh"] is not None:
            step.optimizer.observer.clock.next_step[...] = step.steps + (not job["refresh"])
        loss = step(Tensor(_kept["images"]), Tensor(_kept["labels"]))
    read(loss)
    seconds = (time.perf_counter() - began) / job["steps"]
    if read(step.loss_scale.skipped):
        raise RuntimeError("A step was skipped, so its time says nothing")
    return {"seconds": seconds, "peak_kib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
