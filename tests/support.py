"""Made-up images, models and ways to watch processes, for the tests of several packages."""

import contextlib
import io
import os
import shutil
import time

import numpy as np
import psutil
import pytest
from PIL import Image

from thorflow.records.evaluation import Evaluation, Group
from thorflow.records.model import Code, DatasetSummary, ModelRef, Provenance
from thorflow.records.record import Record
from thorflow.registry.versions import Registry
from thorflow.settings import ModelSettings, Preprocessing
from thorflow.storage.bundle import BundleFormat
from thorflow.storage.folder import Folder

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}
HAS_COMPILER = shutil.which(os.environ.get("CXX", "g++")) is not None
needs_compiler = pytest.mark.skipif(not HAS_COMPILER, reason="There is no C++ compiler.")
"""With one, kernels that don't build must fail their tests."""


def device():
    """The one that pytest's --device names."""
    return os.environ.get("THORFLOW_TEST_DEVICE", "CPU")


def encode(image, file_format="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def write_colours(url, *, side=16, seed=0, **counts):
    """Noisy squares in class folders, as in `write_colours(url, train=4, val=2)`."""
    random = np.random.default_rng(seed)
    images = {}
    for split, count in counts.items():
        for name, colour in COLOURS.items():
            for number in range(count):
                pixels = (colour + random.integers(-30, 30, (side, side, 3))).astype(np.uint8)
                path = f"{split}/{name}/{number:03}.png"
                Folder(str(url)).write(path, encode(pixels))
                images[path] = pixels
    return images


def stored_model(store, weights):
    """A reference to bytes that stand for weights, for code that only moves them."""
    folder = Folder(str(store)) / "trained" / weights.hex()
    bundle = BundleFormat("sample", Record).write(folder, {"weights": weights}, Record())
    return ModelRef(
        weights_url=bundle.url("weights"),
        weights_sha256=bundle.sha256("weights"),
        model=ModelSettings(name="resnet20"),
        classes=tuple(COLOURS),
        preprocessing=Preprocessing(size=16),
    )


def wait_for(condition, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(pause)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def scores_of(**correct):
    """An evaluation with 1,000 images in each class."""
    groups = {name: Group(samples=1000, metrics={"top1": n / 1000}) for name, n in correct.items()}
    metrics = {"top1": sum(correct.values()) / (1000 * len(correct)), "top5": 1, "loss": 1}
    return Evaluation(metrics=metrics, samples=1000 * len(correct), groups=groups)


def made_by(scores, fingerprint, val="", **more):
    dataset = DatasetSummary(
        fingerprint=fingerprint, val_fingerprint=val, train_samples=1, val_samples=1, duplicates=0
    )
    code = Code(version="0", commit=None, sha256="")
    return Provenance(code=code, packages={}, metrics=scores, dataset=dataset, **more)


def publish(store, run_id, dataset="images"):
    origin = made_by(scores_of(blue=900, green=900, red=900), dataset)
    return Registry(str(store), "net").publish(run_id, stored_model(store, run_id.encode()), origin)


_TINY_RECIPE = """
name: colours
data: {preprocessing: {size: 8, crop_share: 1}, augmentation: {shift: 1, flip: true}}
model: {name: resnet20, zero_init_residual: true}
optimizer: {name: sgd, rate: {peak: 0.02}}
train: {epochs: 20, batch_size: 6}
cluster: {device: CPU}
checkpoint: {every_steps: 20}
"""


def tiny_recipe():
    return _TINY_RECIPE.replace("CPU", device())


def ranks_of(process):
    def is_rank(child):
        with contextlib.suppress(psutil.Error):
            return "thorflow.training.rank" in child.cmdline()

    return list(filter(is_rank, process.children(recursive=True)))
