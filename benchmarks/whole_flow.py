"""Wall-clock time of `thorflow run`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def demo_and_overhead() -> dict[str, Any]:
    """The demo as after an install, with no kernels built and no Prefect database; then a short
    run on its prepared data. That run's overhead has its evaluation in it: it is an upper bound."""
    with tempfile.TemporaryDirectory() as home:
        demo = _run(home)
        short = _run(home, "--set", "model.name=resnet20", "--set", "train.epochs=0.2")
    return {
        "demo_seconds": demo["wall"],
        "demo_top1": demo["metrics"]["top1"],
        "overhead_seconds": short["wall"] - short["train_seconds"],
    }


def _run(home: str, *arguments: str) -> dict[str, Any]:
    command = [str(Path(sys.executable).with_name("thorflow")), "run", "demo", "--json", *arguments]
    environment = os.environ | {"XDG_CACHE_HOME": home, "PREFECT_HOME": home}
    environment.pop("PREFECT_API_URL", None)
    began = time.perf_counter()
    output = subprocess.run(command, cwd=home, env=environment, stdout=subprocess.PIPE, check=True)
    return {**json.loads(output.stdout), "wall": time.perf_counter() - began}
