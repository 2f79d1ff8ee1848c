"""Thorflow's step against the twin's, layer by layer, from the same weights and batch."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.thor_race.plans import length_of, plan, settings_of

IMAGES = 64
RATE = 0.01
Arrays = list[np.ndarray]


def batch_of(cifar: Path) -> tuple[np.ndarray, np.ndarray]:
    files = sorted(cifar.glob("train/*/000[0-6].jpg"))[:IMAGES]
    pixels = np.stack([Image.open(file).convert("RGB") for file in files])
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return np.float32(pixels / 255 - 0.47) * 4, labels.astype(np.int32)


def our_step(name: str, cifar: Path) -> tuple[Arrays, Arrays]:
    """The weights before and after it. No branch starts at zero, so every layer has a gradient."""
    from mindspore import Tensor

    from thorflow.workloads.classification.training import build_step

    changes = {"train.precision": "float32", "model.zero_init_residual": False}
    settings = settings_of(name, changes)
    step = build_step(settings, 10, length_of(settings))
    step.optimizer.rate = lambda _: RATE
    weights = step.network.trainable_params()
    before = [weight.asnumpy().copy() for weight in weights]
    step(*map(Tensor, batch_of(cifar)))
    return before, [weight.asnumpy() for weight in weights]


def twin_step(name: str, cifar: Path, before: Arrays) -> tuple[Arrays, list[float]]:
    """Also how much longer MindSpore's step would be for each layer."""
    import torch

    from benchmarks.thor_race.twin import network_of, take_step
    from benchmarks.thor_race.twin_optimizer import Twin

    chosen = plan(name, 1) | {"ranks": 1}
    network = network_of(chosen)
    for weight, values in zip(network.parameters(), before, strict=True):
        weight.data.copy_(torch.from_numpy(values))
    twin = Twin(network, chosen)
    images, labels = map(torch.from_numpy, batch_of(cifar))
    batch = images.permute(0, 3, 1, 2), labels.long()
    take_step(network, twin, batch, torch.tensor(RATE), chosen["refreshes"].get("0"))
    excess = [float(value) for (_, kind), value in twin.state.items() if kind == "excess"]
    return [weight.detach().numpy() for weight in network.parameters()], excess


def measure(job: dict[str, str]) -> dict[str, Any]:
    """Runs on a rank."""
    name, cifar = job["name"], Path(job["cifar"])
    before, ours = our_step(name, cifar)
    twins, excess = twin_step(name, cifar, before)
    errors = [
        float(np.linalg.norm(our - twin) / np.linalg.norm(twin - start))
        for start, our, twin in zip(before, ours, twins, strict=True)
        if start.ndim > 1
    ]
    return {
        "median error": np.median(errors),
        "worst error": max(errors),
        "MindSpore's step by ours": np.percentile(excess, (0, 50, 100)).tolist()
        if excess
        else None,
    }
