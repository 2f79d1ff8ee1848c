import json
import logging
import shutil

from tests import hub
from tests.support import write_colours
from thorflow.cli.main import main
from thorflow.flows.train import train
from thorflow.registry.versions import resolve_model


def test_photos_are_all_that_it_takes(tmp_path, monkeypatch, prefect_server, capsys, caplog):
    hub.use_cache(monkeypatch, tmp_path / "hub")
    hub.put(tmp_path / "hub", "timm/resnet18.a1_in1k", hub.resnet18(), config=hub.TIMM)
    write_colours(tmp_path / "photos", side=40, train=11, val=12)
    monkeypatch.chdir(tmp_path)

    assert main(["run", "finetune", "--set", "data.source=photos", "--dry-run", "--json"]) == 0
    planned = json.loads(capsys.readouterr().out)
    assert planned["settings"]["model"]["name"] == "resnet18"
    assert planned["settings"]["data"]["preprocessing"]["mean"] == hub.MEAN
    assert not (tmp_path / "thorflow-store/runs").exists()

    shutil.rmtree(tmp_path / "hub")  # The store has the weights now.
    caplog.set_level(logging.INFO, "thorflow")
    first = train("finetune", data_source="photos", run_id="first")
    record = resolve_model("finetune@champion", first.store).record
    assert planned["plan"].partition(" That should")[0] in caplog.text
    assert record.settings == planned["settings"] | {"run_id": "first"}
    assert record.training.steps == planned["steps"]
    assert record.parent == "hf--timm--resnet18.a1_in1k@1"
    assert first.metrics["macro_recall"] > 0.9

    assert train("finetune", data_source="photos", run_id="first") == first
    assert train("finetune", data_source="photos", skip_unchanged=True).unchanged
    assert "keeps the settings" not in caplog.text


def test_one_command_serves_the_first_night_and_each_warm_start(
    tmp_path, monkeypatch, prefect_server, caplog
):
    hub.use_cache(monkeypatch, tmp_path / "hub")
    hub.put(tmp_path / "hub", "timm/resnet18.a1_in1k", hub.resnet18(), config=hub.TIMM)
    write_colours(tmp_path / "photos", side=40, train=11, val=12)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "thorflow")
    nightly = {"data_source": "photos", "start_from": "champion", "skip_unchanged": True}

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
