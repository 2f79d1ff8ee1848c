"""Estimates a step and a run on Ascend, from the operators and bytes that `lean_step` counts."""

import argparse
import json
import statistics

from benchmarks.lean_step import count
from thorflow.recipes.load import load_settings

IMAGENET = 1_281_167
SECONDS_FOR_AN_IMAGE = 0.0204 / 32
"""At 224 px on one of 8 Ascend 910, exchange included, as published."""
LAUNCH_SECONDS = (10e-6, 20e-6)
BETWEEN_NODES = 12.5e9 * 0.7
"""Bytes a second: each device has a port of 100 Gbit/s."""
HOP_SECONDS, BUFFERS, DEVICES_IN_A_NODE = 20e-6, 2, 8


def between_nodes(size: float, devices: int) -> float:
    """A ring over the nodes, in which each device carries an eighth. None of it is hidden."""
    nodes = devices // DEVICES_IN_A_NODE
    own = 2 * (nodes - 1) / nodes * size / DEVICES_IN_A_NODE
    return own / BETWEEN_NODES + BUFFERS * 2 * (nodes - 1) * HOP_SECONDS


def estimate(recipe: str, all_devices: tuple[int, ...]) -> None:
    settings, counted = load_settings(recipe), count(recipe)
    print(recipe, json.dumps(counted), flush=True)
    images = settings.train.batch_size // DEVICES_IN_A_NODE
    sizes = (*settings.data.augmentation.earlier_sizes, settings.data.preprocessing.size)
    on_the_device = [images * SECONDS_FOR_AN_IMAGE * (size / 224) ** 2 for size in sizes]
    for devices in all_devices:
        for launch in LAUNCH_SECONDS:
            on_the_host = launch * (counted["bare"] + counted["launches"])
            step = statistics.mean(max(each, on_the_host) for each in on_the_device)
            step += between_nodes(counted["gradient_bytes"], devices)
            rate = images * devices / step
            print(
                f"  {devices} devices, {1e6 * launch:.0f} µs a launch: "
                f"host {1e3 * on_the_host:.1f} ms, step {1e3 * step:.1f} ms, "
                f"{rate:,.0f} images/s, {settings.train.epochs * IMAGENET / rate / 60:.0f} min"
            )


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__).parse_args()
    estimate("imagenet-thor", (8, 64, 256))
    estimate("imagenet-fast", (8,))


if __name__ == "__main__":
    main()
