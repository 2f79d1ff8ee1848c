"""Made-up images, models and ways to watch processes, for the tests of several packages."""

import io
import time

import numpy as np
import psutil
from PIL import Image

from thorflow.distributed.jobs import ModelRef
from thorflow.settings import ModelSettings, Preprocessing
from thorflow.store.bundle import write_bundle
from thorflow.store.folder import Folder

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}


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
    bundle = write_bundle(folder, "trained", 1, {"weights": weights}, {})
    return ModelRef(
        weights_url=bundle.url("weights"),
        weights_sha256=bundle.sha256("weights"),
        model=ModelSettings(name="resnet20"),
        classes=tuple(COLOURS),
        preprocessing=Preprocessing(size=16),
    )


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
