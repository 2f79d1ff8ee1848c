"""The installed command, with its own Prefect server and two real ranks, one of which is killed."""

import contextlib
import json
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import safetensors.numpy

import thorflow
from tests.support import COLOURS, device, is_alive, wait_for, write_colours
from thorflow.registry.versions import resolve_model

THORFLOW = Path(sysconfig.get_path("scripts"), "thorflow")
RUN = [THORFLOW, "run", "colours.yaml", "--set", "run_id=007"]
RECIPE = """
name: colours
data: {source: images, preprocessing: {size: 16, crop_share: 1}}
model: {name: resnet20, zero_init_residual: true}
optimizer: {rate: {peak: 0.02}, thor: {interval: 20}}
train: {epochs: 40, batch_size: 12}
cluster: {device: CPU, ranks: 2}
checkpoint: {every_steps: 5}
"""
STEPS = 40 * 48 // 12


def command(folder, *arguments):
    return subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=900)


def is_rank_1(process):
    with contextlib.suppress(psutil.Error):
        return process.environ().get("MS_NODE_ID") == "1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("someone's project")
    write_colours(folder / "images", train=16, val=12)
    (folder / "colours.yaml").write_text(RECIPE.replace("CPU", device()))
    (folder / "flows").mkdir()
    for unrelated in ["flows/__init__.py", "tasks.py", "uvicorn.py"]:
        (folder / unrelated).write_text("raise SystemExit('An unrelated module was imported.')")

    checkpoints = folder / "thorflow-store/runs/colours/007/checkpoints"
    with (folder / "log").open("w") as log:
        run = subprocess.Popen([*RUN, "--json"], cwd=folder, stdout=subprocess.PIPE, stderr=log)
    try:
        wait_for(lambda: any(checkpoints.rglob("manifest.json")) or run.poll() is not None, 900)
        assert run.poll() is None, (folder / "log").read_text()
        family = psutil.Process(run.pid).children(recursive=True)
        next(filter(is_rank_1, family)).kill()
        output, _ = run.communicate(timeout=900)
    finally:
        run.kill()
    log = (folder / "log").read_text()
    assert run.returncode == 0, log
    return SimpleNamespace(folder=folder, result=json.loads(output), log=log, family=family)


def test_the_retry_continues_from_the_checkpoint_and_publishes(trained):
    _, after_the_kill = trained.log.split("Rank 1 was killed by signal 9")
    assert int(re.search(r"Continuing from the checkpoint of step (\d+)", after_the_kill)[1]) >= 5
    assert not any(map(is_alive, trained.family))
    assert "Traceback" not in trained.log
    assert "[WARNING]" not in trained.log

    result = trained.result
    assert (result["run_id"], result["steps"], result["val_samples"]) == ("007", STEPS, 36)
    assert (result["version"], result["promoted"]) == (1, True)
    assert result["metrics"]["top1"] > 0.85
    assert safetensors.numpy.load_file(result["weights_url"])


def test_the_manifest_says_how_the_model_was_made(trained):
    meta = resolve_model(
        "colours@champion", str(trained.folder / "thorflow-store")
    ).record.model_dump(mode="json")
    assert meta["classes"] == list(COLOURS)
    assert meta["preprocessing"]["size"] == 16
    assert meta["metrics"]["metrics"]["top1"] == trained.result["metrics"]["top1"]
    assert meta["settings"]["optimizer"]["thor"]["interval"] == 20
    assert (trained.folder / "thorflow-store/datasets" / meta["dataset"]["fingerprint"]).is_dir()
    assert meta["parent"] is None
    assert len(meta["flow_run_id"]) == 36
    assert len(meta["code"]["sha256"]) == 64
    assert meta["packages"]["mindspore"].startswith("2.")


def test_running_again_trains_nothing_and_prints_a_predict_command_that_works(trained):
    again = command(trained.folder, *RUN, "--set", "cluster.ranks=1")
    assert "Published colours@1" in again.stdout, again.stderr
    assert "Training" not in again.stderr

    printed = shlex.split(again.stdout.splitlines()[-1])
    prediction = command(trained.folder.parent, *printed, "--json")
    assert prediction.returncode == 0, prediction.stderr
    (image,) = json.loads(prediction.stdout)["predictions"]
    assert image["label"] == Path(image["image"]).parent.name


def test_its_predictions_give_the_evaluation_s_scores(trained):
    store, photos = trained.folder / "thorflow-store", trained.folder / "images/val"
    with thorflow.load("colours@champion", store, device()) as model:
        predictions = model.predict(photos)
    truths = [(Path(each["image"]).parent.name, each) for each in predictions]
    chances = [
        top["probability"] for truth, each in truths for top in each["top"] if top["label"] == truth
    ]
    assert (
        np.mean([each["label"] == truth for truth, each in truths])
        == trained.result["metrics"]["top1"]
    )
    assert -np.log(chances).mean() == pytest.approx(trained.result["metrics"]["loss"], abs=1e-4)


def test_continuing_with_another_seed_is_refused_without_a_retry(trained):
    refused = command(trained.folder, *RUN, "--set", "seed=2")
    assert refused.returncode == 2
    assert "seed was 1 and is now 2" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert "tried again" not in refused.stderr


def test_one_rank_scores_the_published_model_as_two_did(trained):
    arguments = [
        "evaluate",
        "colours@latest",
        "--data",
        "images/val",
        "--device",
        device(),
        "--json",
    ]
    evaluation = command(trained.folder, THORFLOW, *arguments)
    assert evaluation.returncode == 0, evaluation.stderr
    scores = json.loads(evaluation.stdout)
    assert scores["val_samples"] == trained.result["val_samples"]
    assert all(scores["metrics"][k] == trained.result["metrics"][k] for k in ["top1", "top5"])


def test_the_classic_flags_can_ask_for_an_evaluation_alone(trained):
    flags = [
        "--do_train=False",
        "--do_eval=True",
        "--run_distribute=False",
        "--dataset_path=images/val",
    ]
    evaluation = command(trained.folder, THORFLOW, "run", "colours.yaml", *flags)
    assert evaluation.returncode == 0, evaluation.stderr
    assert "colours@1" in evaluation.stdout and "Worst classes" in evaluation.stdout
