import csv
import json
import logging
import re
import shutil
from pathlib import Path

import onnxruntime
import pytest
from PIL import Image

from tests import hub
from tests.endpoint.running import ask, endpoint, metrics_of
from tests.support import write_colours
from thorflow.cli.main import main
from thorflow.flows.train import train
from thorflow.recipes.candidates import candidate_settings, choose_candidate
from thorflow.recipes.load import load_settings
from thorflow.records.results import Quantization
from thorflow.registry.versions import resolve_model
from thorflow.workloads.catalog import prepare_for_training

SEEING = "hf:timm/resnet18.a1_in1k"
CANDIDATES = {"train.candidates": ["hf:made-up/blind", SEEING]}


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch, prefect_server, caplog):
    hub.use_cache(monkeypatch, tmp_path / "hub")
    weights = hub.resnet18()
    blind = weights | {"conv1.weight": 0 * weights["conv1.weight"]}
    hub.put(tmp_path / "hub", SEEING.removeprefix("hf:"), weights, config=hub.TIMM)
    hub.put(tmp_path / "hub", "made-up/blind", blind, config=hub.TIMM)
    write_colours(tmp_path / "photos", side=40, train=11, val=12)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "thorflow")


def test_photos_are_all_that_it_takes(tmp_path, capsys, caplog):
    Path("photos/train/red/000.png").rename("photos/train/blue/misplaced.png")
    settings = [
        "--set=data.source=photos",
        f"--set=train.candidates={CANDIDATES['train.candidates']}",
    ]
    assert main(["run", "finetune", *settings, "--dry-run", "--json"]) == 0
    planned = json.loads(capsys.readouterr().out)
    assert planned["settings"]["model"]["name"] == "resnet18"
    assert planned["settings"]["data"]["preprocessing"]["mean"] == hub.MEAN
    assert not (tmp_path / "thorflow-store/runs").exists()

    shutil.rmtree(tmp_path / "hub")  # The store has the weights now.
    given = {"data_source": "photos", "overrides": CANDIDATES}
    first = train("finetune", **given, run_id="first")
    record = resolve_model("finetune@champion", first.store).record
    assert planned["plan"].partition(" That should")[0] in caplog.text
    assert record.settings == planned["settings"] | {"run_id": "first"}
    assert record.training.steps == planned["steps"]
    assert record.parent == "hf--timm--resnet18.a1_in1k@1"
    assert first.metrics["macro_recall"] > 0.9

    assert record.search.chosen == 1 and not record.search.fits_poorly
    assert "hf:made-up/blind" in Path(first.report_url).read_text()
    with Path(first.model_url, "labels-to-check.csv").open() as file:
        doubted = [row for row in csv.DictReader(file) if row["probably_wrong"] == "1"]
    assert (Path(doubted[0]["image"]).name, doubted[0]["likely"]) == ("misplaced.png", "red")

    assert train("finetune", **given, run_id="first") == first
    assert train("finetune", **given, skip_unchanged=True).unchanged
    assert "keeps the settings" not in caplog.text


def test_features_that_tell_nothing_are_found_to_fit_poorly():
    blind = {"data.source": "photos", "train.candidates": ["hf:made-up/blind"] * 2}
    options = candidate_settings(load_settings("finetune", blind))
    assert choose_candidate(options, prepare_for_training(options[0]))[1].fits_poorly


def test_one_command_serves_the_first_night_and_each_warm_start(tmp_path, caplog):
    nightly = {"data_source": "photos", "start_from": "champion", "skip_unchanged": True}
    nightly["overrides"] = CANDIDATES
    first = train("finetune", **nightly)
    assert "has no champion yet, so it starts from hf:timm/resnet18.a1_in1k" in caplog.text
    assert "know 0 of the 3 classes" in caplog.text
    assert train("finetune", **nightly).unchanged

    next((tmp_path / "photos/train/red").iterdir()).unlink()
    second = train("finetune", **nightly, epochs=1)
    assert "know 3 of the 3 classes" in caplog.text
    before = resolve_model("finetune@1", first.store).record
    after = resolve_model("finetune@2", first.store).record
    assert (before.parent, after.parent) == ("hf--timm--resnet18.a1_in1k@1", "finetune@1")
    uncalibrated = {"calibration": None}
    assert after.spec().model_copy(update=uncalibrated) == before.spec().model_copy(
        update=uncalibrated
    )
    assert second.metrics["macro_recall"] > 0.9


def test_the_documented_script_and_all_that_its_model_can_do(pytestconfig, capsys, monkeypatch):
    page = (pytestconfig.rootpath / "docs/predict.md").read_text()
    script = re.search(r"## Train and use it in one script.*?```python\n(.*?)```", page, re.S)[1]
    assert len(script.splitlines()) <= 10
    shutil.copy("photos/val/red/000.png", "new.png")
    Path("photos/val/red/001.png").rename("photos/val/blue/misplaced.png")
    exec(script.replace('name="pets"', f'name="pets", start_from="{SEEING}"'), {})
    assert capsys.readouterr().out.splitlines()[-1] == "red"
    assert "yellow marks" in Path("thorflow-store/models/pets/versions/1/report.html").read_text()

    assert main(["predict", "pets@champion", "new.png", "--draw", "pictures"]) == 0
    assert Image.open("pictures/00001-new.jpg").size == (256, 256)

    capsys.readouterr()
    assert main(["models", "export", "pets@1", "small.onnx", "--int8", "--json"]) == 0
    int8 = json.loads(capsys.readouterr().out)["int8"]
    assert int8["bytes"][1] == Path("small.onnx").stat().st_size < 0.3 * int8["bytes"][0]
    assert int8["scores"][1] >= int8["scores"][0] - 0.01 > 0.9
    assert (
        "classes" in onnxruntime.InferenceSession("small.onnx").get_modelmeta().custom_metadata_map
    )

    with monkeypatch.context() as patch:
        worse = Quantization(**int8 | {"scores": (0.9, 0.88)})
        patch.setattr("thorflow.workloads.classification.quantizing.quantize", lambda *_: worse)
        assert main(["models", "export", "pets@1", "refused.onnx", "--int8"]) == 2
    assert "past --tolerance 0.01" in capsys.readouterr().err and not Path("refused.onnx").exists()

    with endpoint("pets@champion", "thorflow-store", may_trace=False) as client:
        assert ask(client, *[Path("new.png").read_bytes()] * 40).json()["model"] == "pets@1"
        assert metrics_of(client)['thorflow_drifted{signal="answers"}'] == 1
