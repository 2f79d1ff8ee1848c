"""Measures how preparation grows with the data, and decoding against PyTorch's DataLoader."""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from thorflow.cluster.plan import usable_cores
from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.data.prepare import prepare
from thorflow.recipes.load import load_settings
from thorflow.settings import SourceSettings

CLASSES, BATCH, STEPS, ROUNDS = 100, 32, 24, 3
STORED_SIDE = 256
_TIMED = """
import json, os, resource, sys, time
from thorflow.data.prepare import prepare
options = []
if os.path.exists(f"{sys.argv[1]}/0/0.json"):
    from thorflow.data.targets.boxes import BoxTarget
    options = [BoxTarget]
began = time.perf_counter()
prepare(*sys.argv[1:], *options)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({"seconds": time.perf_counter() - began, "peak_mib": peak}))
"""


def write_images(root: Path, numbers: range, boxes: int) -> None:
    """Made-up 32 px JPEG files, without a split. One in a hundred is a cropped copy."""
    random = np.random.default_rng(numbers.start)
    for label in range(CLASSES):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
    image = None
    for number in numbers:
        if image and number % 100 == 99:
            image = image.crop((1, 0, 32, 31))
        else:
            coarse, fine = (
                Image.fromarray(random.integers(0, 256, (n, n), np.uint8)).resize((32, 32))
                for n in (4, 12)
            )
            image = Image.blend(coarse, fine, 0.3).convert("RGB")
        image.save(file := root / str(number // 100 % CLASSES) / f"{number}.jpg")
        if boxes:  # as LabelMe writes them
            shapes = [
                {"label": "ab"[n % 2], "points": [[n / 2, 1], [30, 30]], "shape_type": "rectangle"}
                for n in range(boxes)
            ]
            file.with_suffix(".json").write_text(json.dumps({"shapes": shapes}))


def timed_preparation(source: Path, store: Path, checkout: Path) -> dict[str, float]:
    command = [sys.executable, "-c", _TIMED, str(source), str(store)]
    return json.loads(
        subprocess.run(command, cwd=checkout, check=True, stdout=subprocess.PIPE).stdout
    )


def growth(
    counts: list[int], against: Path | None, images: Path | None, boxes: int
) -> dict[str, object]:
    """Each size is prepared, left unchanged, and given a thousandth more."""
    checkouts = {"ours": Path(__file__).parents[1]} | ({"theirs": against} if against else {})
    results: dict[str, dict] = {}
    for count in [0] if images else counts:
        with tempfile.TemporaryDirectory() as work:
            source = images or Path(work, "source")
            steps = {"first": range(count), "unchanged": range(0)}
            if not images:
                steps["night"] = range(count, count + count // 1000)
            for step, added in steps.items():
                if added:
                    write_images(source, added, boxes)
                timed = {
                    name: timed_preparation(source, Path(work, name), checkout)
                    for name, checkout in checkouts.items()
                }
                if against:
                    timed["ratio"] = timed["ours"]["seconds"] / timed["theirs"]["seconds"]
                results[f"{count or images.name} {step}"] = timed
    return results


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
            fingerprint = prepare(
                f"{work}/source", store, settings=SourceSettings(stored_side=side)
            ).fingerprint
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
    sizes = measures.add_parser("growth")
    sizes.add_argument("--counts", type=int, nargs="+", default=[60_000, 600_000])
    sizes.add_argument("--against", type=Path, help="another checkout, which takes turns with this")
    sizes.add_argument("--boxes", type=int, default=0, help="in each image, in place of a class")
    sizes.add_argument("--images", type=Path, help="a source to use in place of made-up ones")
    measures.add_parser("decoding").add_argument(
        "images", type=Path, help="a folder of ImageNet's .JPEG files"
    )
    arguments = parser.parse_args()
    if arguments.measure == "growth":
        result = growth(arguments.counts, arguments.against, arguments.images, arguments.boxes)
    else:
        result = decoding(arguments.images)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
