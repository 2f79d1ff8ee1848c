"""Counts the bytes that `imagenet-thor` gives its collectives, and estimates a step on Ascend."""

import argparse
from collections.abc import Callable
from typing import Any

import psutil

from thorflow.cluster.launch import call_on_ranks
from thorflow.recipes.load import load_settings

PUBLISHED_SECONDS = 0.0204
"""A step on 8 Ascend 910, exchange included."""
BETWEEN_NODES = 12.5e9 * 0.7
"""Bytes a second: each device has a port of 100 Gbit/s."""
HOP_SECONDS, BUFFERS, DEVICES_IN_A_NODE = 20e-6, 2, 8


def sent_bytes(job: dict[str, Any]) -> dict[str, float]:
    """In each of two ranks. The interface's count is scaled by that for an array of known size,
    because MindSpore's CPU library sends twice what a ring needs."""
    import numpy as np
    from mindspore import Tensor

    from thorflow.optim.schedules import RunLength
    from thorflow.parallel.collectives import sum_arrays
    from thorflow.workloads.classification.training import build_step

    # The bytes depend on neither the images' size nor the precision of the arithmetic.
    step = build_step(
        load_settings("imagenet-thor", {"train.precision": "float32"}), 1000, RunLength(9, 9)
    )
    images = np.random.default_rng(0).standard_normal((2, 32, 32, 3), np.float32)
    batch, known = (Tensor(images), Tensor(np.zeros(2, np.int32))), np.zeros(10**7, np.float32)

    def counted(work: Callable[[], object]) -> int:
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        sum_arrays([known[:1]])
        work()
        sum_arrays([known[:1]])
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before

    refreshing, plain = (counted(lambda: step(*batch)) for _ in range(2))
    scale = known.nbytes / counted(lambda: sum_arrays([known]))
    return {"plain": scale * plain, "refresh": scale * (refreshing - plain), "scale": scale}


def between_nodes(size: float, devices: int) -> float:
    """A ring over the nodes, in which each device carries an eighth. None of it is hidden."""
    nodes = devices // DEVICES_IN_A_NODE
    own = 2 * (nodes - 1) / nodes * size / DEVICES_IN_A_NODE
    return own / BETWEEN_NODES + BUFFERS * 2 * (nodes - 1) * HOP_SECONDS


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__).parse_args()
    sent = call_on_ranks("benchmarks.scaling:sent_bytes", {}, 2)[0]
    print(
        f"{sent['plain'] / 1e6:.1f} MB a step, and {sent['refresh'] / 1e6:.1f} MB more at a refresh"
    )
    print(f"The interface carried {1 / sent['scale']:.2f} bytes for each byte summed")
    for devices in (8, 64, 256):
        seconds = PUBLISHED_SECONDS + between_nodes(sent["plain"], devices)
        print(f"{devices} devices: {1000 * seconds:.1f} ms, {32 * devices / seconds:,.0f} images/s")


if __name__ == "__main__":
    main()
