"""Trains three of MindCV's networks through the flow with THOR, and checks that their loss falls.

Install MindCV without its dependencies, which would move NumPy: pip install --no-deps mindcv tqdm
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from thorflow.registry.curves import Curves
from thorflow.registry.runs import Run
from thorflow.registry.trained import open_trained

_FILE = Path(__file__).with_name("mindcv_networks.py").resolve()
NETWORKS = {
    "mobilenet": {"name": f"{_FILE}:named", "args": {"name": "mobilenet_v2_075"}},
    "convnext": {
        "name": f"{_FILE}:named",
        "args": {"name": "convnextv2_atto", "drop_path_rate": 0.1},
    },
    "vit": {
        "name": f"{_FILE}:vit",
        "args": {
            "image_size": 32,
            "patch_size": 8,
            "embed_dim": 64,
            "depth": 4,
            "num_heads": 4,
            "drop_path_rate": 0.1,
        },
    },
}
RECIPE = {
    "data": {
        "source": "builtin:digits",
        "preprocessing": {"size": 32, "crop_share": 1, "mean": [0.3] * 3, "std": [0.33] * 3},
    },
    "optimizer": {
        "name": "thor",
        "rate": {"peak": 0.06, "warmup_share": 0.1},
        "momentum": 0.7,
        "thor": {"damping": {"initial": 1}, "interval": 10, "kl_clip": 0.02},
    },
    "train": {"epochs": 2, "batch_size": 32},
}
# The ViT's weights start small, so it learns nothing with the damping that suits the others.
CHANGES = {
    "vit": [
        "optimizer.rate.peak=0.01",
        "optimizer.rate_factors={cls_token: 0.01, pos_embed: 0.01}",
        "optimizer.thor.damping.initial=0.003",
        "optimizer.thor.kl_clip=0.001",
        "optimizer.thor.running_average=0.7",
        "train.epochs=6",
    ]
}
# The loss of the last tenth of the steps may be at most this share of the first tenth's.
LARGEST_SHARE = 0.8


def train(name: str, folder: Path) -> dict[str, Any]:
    recipe = folder / f"{name}.yaml"
    recipe.write_text(yaml.safe_dump({"name": name, "model": NETWORKS[name], **RECIPE}))
    command = [str(Path(sys.executable).with_name("thorflow")), "run", str(recipe), "--json"]
    command += [f"--set={change}" for change in CHANGES.get(name, [])]
    began = time.perf_counter()
    output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
    summary = json.loads(output.stdout)
    curves = Curves.of(open_trained(Run(summary["store"], name, summary["run_id"]).folder))
    assert curves is not None
    losses = curves.columns["loss"] / curves.columns["finite"]
    tenth = len(losses) // 10
    first, last = losses[:tenth].mean(), losses[-tenth:].mean()
    return summary | {"first": first, "last": last, "seconds": time.perf_counter() - began}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mindcv_flow", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    stuck = []
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().only:
            result = train(name, Path(folder))
            line = "{name}: loss {first:.2f} to {last:.2f} in {steps} steps, top-1 {top1:.1%}"
            print(f"{line.format(**result)}, {result['seconds']:.0f} s in all", flush=True)
            if not result["last"] <= LARGEST_SHARE * result["first"]:
                stuck.append(name)
    if stuck:
        sys.exit(f"The loss did not fall enough: {', '.join(stuck)}")


if __name__ == "__main__":
    main()
