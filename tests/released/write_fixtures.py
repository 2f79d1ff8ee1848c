"""Writes a release's fixtures: a store that it made, and the surface that it made public.

Run it in an empty folder, with a checkout of the release first on PYTHONPATH. It uses that
release's inner modules, so copy and adapt it for the next one.

    python write_fixtures.py OUTPUT_FOLDER
"""

import contextlib
import io
import json
import logging
import runpy
import sys
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.support import write_colours
from tests.tabular.made_up import HEADER, as_text, people
from thorflow.cli.main import main
from thorflow.cli.server import prefect_api
from thorflow.errors import DeadlineError

LIVE_CHANNELS = 3
IMAGES = """
name: colours
data: {source: images, preprocessing: {size: 8, crop_share: 1}, augmentation: {shift: 1}}
model.name: resnet20
optimizer: {rate: {peak: 0.01}, weight_decay: 0, thor: {interval: 20, block_size: 4}}
train: {epochs: 20, batch_size: 6, precision: float32, start_from: seed@latest}
cluster.device: CPU
checkpoint: {every_steps: 11, keep: 1}
"""
TABLE = """
name: people
data.source: people
model: {name: wide_deep, wide_deep: {rows: 1024, width: 2, hidden: [8]}}
optimizer: {name: lazy_adam, routes: {wide.*: ftrl}, rate: {peak: 0.01}, peaks: {ftrl: 0.5}}
train: {epochs: 3, batch_size: 32, label_smoothing: 0}
cluster.device: CPU
"""


def write_narrow_resnet(file):
    """Most channels are zero and stay so in training, so that the archive is small."""
    from thorflow.models.layers import Layers
    from thorflow.models.resnet import DESIGNS, ResNet

    random, weights = np.random.default_rng(0), {}
    for parameter in ResNet(DESIGNS["resnet20"], 3, Layers()).get_parameters():
        values = np.zeros(parameter.shape, np.float32)
        live = values[(slice(LIVE_CHANNELS),) * min(values.ndim, 2)]
        if values.ndim > 1:
            live[...] = random.normal(0, 0.3, live.shape)
        elif parameter.name.endswith(("weight", "running_var")):
            live[...] = 0.2 if "bn2.weight" in parameter.name else 1
        weights[parameter.name] = values
    safetensors.numpy.save_file(weights, file)


def write_store():
    from thorflow.flows.train import train
    from thorflow.tasks import progress
    from thorflow.tasks.attempt import current_attempt

    answers = {}

    def command(line):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert main([*line.split(), "--json"]) == 0
        answers[line] = json.loads(output.getvalue())

    def stop():
        current_attempt().deadline = datetime.now(UTC)

    class StopAtEvaluation(logging.Handler):
        def emit(self, record):
            if record.getMessage() == "Evaluating.":
                stop()

    write_colours("images", side=8, train=15, val=12)
    write_colours("unsplit", side=8, seed=1, all=10)
    Path("people").mkdir()
    Path("people/train.csv").write_text(as_text([HEADER, *people(512)]))
    Path("people/test.csv").write_text(as_text([HEADER, *people(200, 1)]))
    Path("images.yaml").write_text(IMAGES)
    Path("table.yaml").write_text(TABLE)
    write_narrow_resnet("seed.safetensors")

    command("prepare unsplit/all")
    command("models import seed.safetensors --name seed --arch resnet20")
    command("run images.yaml --set run_id=first")
    warm = "--set train.start_from=champion --set train.with_optimizer_state=true"
    command(f"run images.yaml --set run_id=second {warm} --set train.epochs=2")
    command("run images.yaml --set run_id=third --set train.epochs=0.2")
    command("run images.yaml --set run_id=fourth --set train.epochs=0.3")
    command("models promote colours@2")
    command("models rollback colours --to 1")
    command("models rollback colours --lift")
    command("models promote colours@2")
    command("models prune colours --keep-versions 1 --keep-runs 3")
    command("run table.yaml --set run_id=first")

    progress.listener.set(lambda activity, *_: stop() if activity == "Training" else None)
    with contextlib.suppress(DeadlineError):
        train("images.yaml", run_id="mid-epoch")
    progress.listener.set(None)
    logging.getLogger("thorflow").addHandler(handler := StopAtEvaluation())
    with contextlib.suppress(DeadlineError):
        train("table.yaml", run_id="trained", start_from="champion")
    logging.getLogger("thorflow").removeHandler(handler)

    command("models list")
    for model in ("colours@champion", "people@champion", "seed@1"):
        command(f"models show {model}")
    command("predict colours@champion images/val/red/000.png images/val/blue/003.png")
    command("predict people@champion people/test.csv")
    command("evaluate colours@champion --data images")
    command("evaluate people@champion --data people")
    command("models export colours@champion exported.safetensors")
    for file in ("seed.safetensors", "exported.safetensors", "exported.safetensors.json"):
        Path(file).unlink()
    Path("answers.json").write_text(json.dumps({"folder": str(Path.cwd()), "answers": answers}))


if __name__ == "__main__":
    output = Path(sys.argv[1])
    with prefect_api(verbose=False) as wait:
        wait()
        write_store()
        surface = runpy.run_path(str(Path(__file__).with_name("surface.py")))["public_surface"]()
    (output / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")
    with tarfile.open(output / "store.tar.xz", "w:xz", preset=9) as archive:
        archive.add(".")
