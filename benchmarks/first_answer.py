"""How soon `thorflow predict` answers for one 12-megapixel photo, beside another checkout's."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.steps import medians

_COMMAND = (sys.executable, "-c", "import sys, thorflow.cli.main as m; sys.exit(m.main())")


def seconds(other: Path) -> dict[str, float]:
    """Both have their bytecode, and have answered once."""
    with tempfile.TemporaryDirectory() as folder:
        photo = f"{folder}/photo.jpg"
        pixels = np.random.default_rng(0).integers(0, 256, (750, 1000, 3), np.uint8)
        Image.fromarray(pixels).resize((4000, 3000)).save(photo, quality=90)
        store = "--store", f"{folder}/store"
        _timed(other, "models", "import", "hf:timm/resnet18.a1_in1k", "--name", "net", *store)
        sides = {
            side: partial(_timed, checkout, "predict", "net@1", photo, *store)
            for side, checkout in (("ours", Path(__file__).parents[1]), ("other", other))
        }
        medians(1, **sides)
        return medians(5, **sides)


def _timed(checkout: Path, *words: str) -> float:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": str(checkout)}
    began = time.perf_counter()
    subprocess.run(
        [*_COMMAND, *words], cwd=checkout, env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - began
