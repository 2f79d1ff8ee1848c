"""Measures how preparation grows with the data, and decoding against PyTorch's DataLoader."""

import argparse
import io
import json
import math
import os
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from thorflow.cluster.plan import usable_cores
from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.data.prepare import prepare
from thorflow.recipes.load import load_settings

CLASSES, BATCH, STEPS, ROUNDS = 100, 32, 24, 3
STORED_SIDE = 256


def write_images(root: Path, count: int) -> None:
    """Distinct 32 px JPEG files, a tenth of them for validation."""
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(
        buffer, "JPEG"
    )
    for split, share in (("train", 0.9), ("val", 0.1)):
        for label in range(CLASSES):
            (folder := root / split / str(label)).mkdir(parents=True)
            for number in range(round(count * share / CLASSES)):
                tail = f"{split} {label} {number}".encode()
                (folder / f"{number}.jpg").write_bytes(buffer.getvalue() + tail)


def timed_preparation(source: str, store: str) -> dict[str, float]:
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        prepare(source, store)
        seconds.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"seconds": seconds[0], "unchanged_seconds": seconds[1], "peak_mib": peak}


def growth() -> dict[str, object]:
    results = {}
    for count in (60_000, 600_000):
        with (
            tempfile.TemporaryDirectory() as work,
            ProcessPoolExecutor(1, get_context("spawn")) as fresh,
        ):
            write_images(Path(work, "source"), count)
            results[count] = fresh.submit(
                timed_preparation, f"{work}/source", f"{work}/store"
            ).result()
    ratios = {key: results[600_000][key] / results[60_000][key] for key in ("seconds", "peak_mib")}
    return {"by_images": results, "ratios": ratios}


def torchvision_s_way(file: Path):
    """What RandomResizedCrop, RandomHorizontalFlip, ToTensor and Normalize do."""
    import torch

    image = Image.open(file).convert("RGB")
    for _ in range(10):
        side = math.sqrt(random.uniform(0.08, 1) * image.width * image.height)
        stretch = (4 / 3) ** random.uniform(-0.5, 0.5)
        width, height = round(side * stretch), round(side / stretch)
        if width <= image.width and height <= image.height:
            left, top = (
                random.randint(0, image.width - width),
                random.randint(0, image.height - height),
            )
            image = image.crop((left, top, left + width, top + height))
            break
    image = image.resize((224, 224), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    tensor = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div_(255)
    return tensor.sub_(torch.full((3, 1, 1), 0.45)).div_(torch.full((3, 1, 1), 0.225))


def _stacked(files: list[Path]):
    import torch

    return torch.stack([torchvision_s_way(file) for file in files])


def rate(batches: Iterator[object]) -> float:
    """From the second batch on, when the processes have started."""
    next(batches)
    began = time.perf_counter()
    return BATCH * sum(1 for _ in batches) / (time.perf_counter() - began)


def decoding(images: Path) -> dict[str, object]:
    from torch.utils.data import DataLoader

    files, results = sorted(images.resolve().glob("*.JPEG")), {}
    with tempfile.TemporaryDirectory() as work:
        for index, file in enumerate(files):
            (folder := Path(work, "source", "train" if index else "val", str(index % 2))).mkdir(
                parents=True, exist_ok=True
            )
            os.symlink(file, folder / file.name)
        store = f"{work}/store"
        data, cores = load_settings("imagenet-thor").data, usable_cores()
        loader = DataLoader(
            [files[1 + index % (len(files) - 1)] for index in range(BATCH * STEPS)],
            BATCH,
            collate_fn=_stacked,
            num_workers=cores,
            persistent_workers=True,
        )
        for name, side in (("original", None), ("bounded", STORED_SIDE)):
            fingerprint = prepare(f"{work}/source", store, stored_side=side).fingerprint
            split = PreparedDataset(store, fingerprint).split("train")
            order = SampleOrder(len(split), BATCH, seed=1)
            load = partial(training_batches, split, order, data, range(STEPS), 0, 1)
            rounds = [
                (rate(load(processes=cores, as_bytes=True)), rate(iter(loader)))
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            results[name] = {"ours": ours, "torch": theirs, "ratio": ours / theirs}
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.data", description=__doc__)
    measures = parser.add_subparsers(dest="measure", required=True)
    measures.add_parser("growth")
    measures.add_parser("decoding").add_argument(
        "images", type=Path, help="a folder of ImageNet's .JPEG files"
    )
    arguments = parser.parse_args()
    result = growth() if arguments.measure == "growth" else decoding(arguments.images)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
