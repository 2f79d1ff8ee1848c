"""The speed of `thorflow.load` beside PyTorch's.

Both sides run timm's ResNet-18 and ResNet-50 with the same random weights, in float32, on a batch
of 32 images at 224 px, and take turns. Thorflow's time is from uint8 arrays to ranked classes.
PyTorch's is for the network alone, in the faster of its two memory layouts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import thorflow
from thorflow.cluster.plan import ClusterPlan, rank_environment, usable_cores
from thorflow.data.transforms import evaluation_batch

BATCH, SIZE = 32, 224
TARGET_RATIO = 1.0
THORFLOW = Path(sys.executable).with_name("thorflow")
_TORCH_SIDE = Path(__file__).with_name("predict_torch.py")


def measure(network: str, python: str, folder: Path, rounds: int) -> None:
    store, weights = folder / "store", folder / f"{network}.safetensors"
    command = [python, "-P", _TORCH_SIDE, network, folder, str(usable_cores())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # With a rank's allocator settings, which spare PyTorch its page faults.
    tunables = rank_environment(ClusterPlan(device="CPU", ranks=1))["GLIBC_TUNABLES"]
    command = ["env", f"GLIBC_TUNABLES={tunables}", *command]
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as torch:

        def ask(layout: str) -> float:
            print(layout, file=torch.stdin)
            return float(torch.stdout.readline())

        torch.stdout.readline()  # It has written the weights.
        _thorflow(
            "models", "import", weights, "--name", network, "--arch", network, "--store", store
        )
        model = thorflow.load(f"{network}@latest", store, "CPU")
        images = np.random.default_rng(0).integers(0, 256, (BATCH, SIZE, SIZE, 3), np.uint8)
        np.save(folder / "inputs.npy", evaluation_batch(images, model.model.image_input))
        sides = {
            "ours": partial(_seconds, partial(model.predict, images)),
            "channels_last": partial(ask, "channels_last"),
            "contiguous_format": partial(ask, "contiguous_format"),
        }
        times = [[side() for side in sides.values()] for _ in range(1 + rounds)][1:]

    ours, *theirs = BATCH / np.median(times, axis=0)
    chances = [each["probability"] for each in model.predict(images)]
    difference = np.abs(chances / np.load(folder / "probabilities.npy").max(axis=1) - 1).max()
    print(
        f"{network}, load: {ours:.1f} images/s against {theirs[0]:.1f} channels-last and "
        f"{theirs[1]:.1f} channels-first, which is {ours / max(theirs):.2f}×. The target is "
        f"{TARGET_RATIO}×. The best probabilities differ by {difference:.1g} of their size.",
        flush=True,
    )


def _thorflow(*words: str | Path) -> None:
    subprocess.run([THORFLOW, *words], check=True, stdout=subprocess.DEVNULL)


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.predict", description=__doc__)
    parser.add_argument("--torch-python", default=sys.executable, help="one with PyTorch and timm")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    for network in ("resnet18", "resnet50"):
        with tempfile.TemporaryDirectory() as folder:
            measure(network, arguments.torch_python, Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
