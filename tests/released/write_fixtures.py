"""Writes a release's fixtures: a store that it made, and the surface that it made public.

Run it in an empty folder, with a checkout of the release first on PYTHONPATH. It uses that
release's inner modules, so adapt it for the next one. As it stands, it wrote `2c43c16`.

    python write_fixtures.py OUTPUT_FOLDER
"""

import contextlib
import io
import json
import logging
import runpy
import shutil
import sys
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

from tests.support import COLOURS, write_colours
from tests.workloads.detection.sources import CLASSES, put, scenes, xml
from tests.workloads.tabular.made_up import HEADER, as_text, people
from thorflow.cli.main import main
from thorflow.cli.server import prefect_api
from thorflow.registry.runs import Run

LIVE_CHANNELS = 3
FILES = {
    # It says nothing of the optimizer.
    "photos.yaml": """
name: photos
data: {source: photos, validation_share: 0.2, preprocessing: {size: 8, crop_share: 1}}
model.name: resnet20
promotion.min_samples: 10
train: {epochs: 2, batch_size: 8, precision: float32, start_from: seed@latest}
""",
    "mine.yaml": """
name: mine
data: {source: images, preprocessing: {size: 8, crop_share: 1}}
model: {name: mine.py:build, args: {width: 4}}
optimizer: {name: sgd, rate: {peak: 0.05}}
train: {epochs: 8, batch_size: 6, precision: float32}
""",
    "mine.py": """from mindspore import nn


def build(outputs, width):
    layers = nn.Conv2d(3, width, 3), nn.ReLU(), nn.AvgPool2d(8), nn.Flatten()
    return nn.SequentialCell(*layers, nn.Dense(width, outputs))
""",
}
# By name: the recipe, its changes, and the step of its only checkpoint, which ends no epoch.
RUNS = {
    "photos": ("photos.yaml", "", 9),
    "mine": ("mine.yaml", "", 31),
    "tuned": (
        "finetune",
        "data.source=images data.preprocessing.size=8 train.start_from=seed@latest "
        "train.precision=float32 optimizer.thor.block_size=4",
        31,
    ),
    "people": (
        "wide-deep",
        "data.source=people.csv model.wide_deep.rows=1024 model.wide_deep.width=2 "
        "model.wide_deep.hidden=[8] train.batch_size=32 optimizer.rate.peak=0.01",
        43,
    ),
    "boxes": (
        "faster-rcnn",
        "data.source=scenes data.preprocessing.size=64 train.start_from=backbone@latest "
        "promotion.min_samples=5 "
        "train.frozen_stages=4 train.epochs=40 train.precision=float32 optimizer.thor.block_size=4 "
        "model.detector.channels=16 model.detector.hidden=16 model.detector.regions=16",
        187,
    ),
}


def write_narrow_resnet(file, name):
    """Most channels are zero and stay so in training, so that the archive is small."""
    from thorflow.layers.standard import Layers
    from thorflow.models.families.resnet.network import DESIGNS, ResNet

    random, weights = np.random.default_rng(0), {}
    for parameter in ResNet(DESIGNS[name], 3, Layers()).get_parameters():
        values = np.zeros(parameter.shape, np.float32)
        live = values[(slice(LIVE_CHANNELS),) * min(values.ndim, 2)]
        if values.ndim > 1:
            live[...] = random.normal(0, 0.1, live.shape)
            if parameter.name == "conv1.weight" or "downsample" in parameter.name:
                # These pass the colours on.
                live[...] = np.eye(3)[:, :, None, None] / live[0, 0].size
        elif parameter.name.endswith(("weight", "running_var")):
            live[...] = 0.2 if "bn2.weight" in parameter.name else 1
        weights[parameter.name] = values
    safetensors.numpy.save_file(weights, file)


def mosaic(random, rows, columns, side):
    """Grey tiles: each image has detail of its own, and little to store."""
    tiles = 20 * random.integers(0, 6, (rows, columns, 1), np.uint8)
    return tiles.repeat(side, 0).repeat(side, 1).repeat(3, 2)


def add_photos(folder, numbers):
    for index, (name, colour) in enumerate(COLOURS.items()):
        for number in numbers:
            pixels = mosaic(np.random.default_rng([index, number]), 8, 8, 4)
            put(Path(folder, name, f"{number:03}.png"), pixels + np.uint8(colour) // 2)


def add_copies():
    """Five photos of each class once more, resized. Gives the pairs."""
    originals = sorted(Path("photos").glob("*/00[0-4].png"))
    pairs = [(file, file.with_stem(f"upload{n}")) for n, file in enumerate(originals)]
    for original, copy in pairs:
        Image.open(original).resize((48, 48), Image.Resampling.NEAREST).save(copy)
    return [list(map(str, pair)) for pair in pairs]


def add_scenes(folder, count, seed):
    random = np.random.default_rng(seed)
    for (_, name), (_, boxes) in scenes(count, 0, seed).items():
        pixels = 60 + mosaic(random, 6, 8, 10)
        for label, left, top, right, bottom in boxes:
            pixels[int(top) : bottom, left:right] = CLASSES[label]
        put(Path(folder, f"{seed}{name}.png"), pixels)
        put(Path(folder, f"{seed}{name}.xml"), xml(boxes))


class StopAtEvaluation(logging.Handler):
    def emit(self, record):
        from thorflow.tasks.attempt import current_attempt

        if record.getMessage() == "Evaluating.":
            current_attempt().deadline = datetime.now(UTC)


def stop_mid_epoch(name, line):
    """Leaves what a kill after the checkpoint would, at a step that no clock decides."""
    logging.getLogger("thorflow").addHandler(handler := StopAtEvaluation())
    assert main(line.split()) != 0
    logging.getLogger("thorflow").removeHandler(handler)
    run = Run("thorflow-store", name, "mid-epoch")
    run.forget("train")
    (run.folder / "trained").remove()


def write_store():
    answers, stopped = {}, {}

    def command(line):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert main([*line.split(), "--json"]) == 0
        answers[line] = json.loads(output.getvalue())

    for file, text in FILES.items():
        Path(file).write_text(text)
    write_colours("images", side=8, train=15, val=12)
    Path("people.csv").write_text(as_text([HEADER, *people(640)]))
    Path("unseen").mkdir()
    Path("unseen/people.csv").write_text(as_text([HEADER, *people(40, 1)]))
    add_photos("unseen/photos", range(100, 103))
    add_scenes("unseen/scenes", 4, seed=9)

    # Over two nights, so that the sides are not those that a new store would deal.
    add_photos("photos", range(8))
    add_scenes("scenes", 12, seed=0)
    fifth = "--set data.validation_share=0.2"
    prepares = f"prepare photos {fifth}", f"prepare scenes --set workload=detection {fifth}"
    for line in prepares:
        command(line)
    add_photos("photos", range(8, 16))
    copies = add_copies()
    add_scenes("scenes", 18, seed=1)
    for line in (*prepares, "prepare people.csv --set model.name=wide_deep"):
        command(line)

    for name, network in ("seed", "resnet20"), ("backbone", "resnet18"):
        write_narrow_resnet("given.safetensors", network)
        command(f"models import given.safetensors --name {name} --arch {network}")
    for name, (recipe, changes, step) in RUNS.items():
        changes += f" name={name} cluster.device=CPU checkpoint.every_steps={step}"
        line = f"run {recipe} " + " ".join(f"--set {change}" for change in changes.split())
        command(f"{line} --set run_id=first")
        if not answers[f"{line} --set run_id=first"]["promoted"]:
            command(f"models promote {name}@1")
        stopped[name] = f"{line} --set run_id=mid-epoch"
        stop_mid_epoch(name, stopped[name])
        shutil.rmtree(f"thorflow-store/runs/{name}/first/checkpoints", ignore_errors=True)

    command("models list")
    for model in ("seed@1", *(f"{name}@champion" for name in RUNS)):
        command(f"models show {model}")
    command("predict seed@1 unseen/photos/red/100.png")
    for name in ("photos", "mine", "tuned"):
        command(f"predict {name}@champion unseen/photos")
    command("predict people@champion unseen/people.csv")
    command("predict boxes@champion unseen/scenes/9t01.png")
    command("evaluate tuned@champion --data images")
    command("evaluate boxes@champion --data unseen/scenes")
    Path("given.safetensors").unlink()
    shutil.rmtree("__pycache__", ignore_errors=True)
    notes = {"folder": str(Path.cwd()), "answers": answers, "stopped": stopped, "copies": copies}
    Path("answers.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    output = Path(sys.argv[1])
    with prefect_api(verbose=False) as wait:
        wait()
        write_store()
        surface = runpy.run_path(str(Path(__file__).with_name("surface.py")))["public_surface"]()
    (output / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")
    with tarfile.open(output / "store.tar.xz", "w:xz", preset=9) as archive:
        archive.add(".")
