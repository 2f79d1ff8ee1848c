"""What the tests of several ranks run inside them."""

import os
import re
from pathlib import Path
from unittest import mock

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from tests.networks import batch, plain_network
from thorflow.optim.thor import Thor
from thorflow.parallel.collectives import world
from thorflow.settings import Fusion, ThorOptions
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.shared_memory import SharedAllReduce
from thorflow.training.step import TrainStep, read


def train_plain(job):
    """Saves the state after each step, and counts the step's collectives."""
    rank, ranks = world()
    network = plain_network(seed=rank)  # only a broadcast makes them agree
    options = ThorOptions(interval=2, invert_above=0, average=job["average"])
    optimizer = Thor(network, 0.01, 0.03, options, fusion=Fusion(split=(1,)), tuned=False)
    step = TrainStep(network, SmoothedCrossEntropy(), optimizer, fusion=Fusion(**job["fusion"]))
    graphs = Path(os.environ.get("MS_DEV_SAVE_GRAPHS_PATH", job["folder"]))
    earlier = set(graphs.glob(f"rank_{rank}/*validate*.ir"))
    losses, from_host = [], []
    for index in range(job["steps"]):
        images, labels = (np.split(part, ranks)[rank] for part in batch(index))
        if index == job.get("poisoned_step") and rank == 1:
            images[0, 0, 0, 0] = np.nan
        with mock.patch.object(ops, "AllReduce", wraps=ops.AllReduce) as all_reduce:
            losses.append(read(step(Tensor(images), Tensor(labels))))
        from_host.append(all_reduce.call_count)
        np.savez(Path(job["folder"], f"{rank}-{index}.npz"), **step.state())
    compiled = set(graphs.glob(f"rank_{rank}/*validate*.ir")) - earlier
    in_graphs = [len(re.findall(r"= AllReduce\(", file.read_text())) for file in compiled]
    return {"losses": [str(x) for x in losses], "from_host": from_host, "in_graphs": in_graphs}


def sum_through_shared_memory(job):
    """For each of three calls, whether the sums have the bits of NumPy's in rank order."""
    rank, ranks = world()
    all_reduce = SharedAllReduce(len(job["shapes"]) - 1)

    @ms.jit
    def graph(*tensors):
        return all_reduce(tensors[:-1], tensors[-1])

    equal = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        of_all = [random.standard_normal((ranks, *shape), np.float32) for shape in job["shapes"]]
        gradients, extra = graph(*(Tensor(each[rank]) for each in of_all))
        pairs = zip((*gradients, extra), of_all, strict=True)
        equal.append(all(np.array_equal(total.asnumpy(), sum(each)) for total, each in pairs))
    return equal
