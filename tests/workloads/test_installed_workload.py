"""A workload from outside Thorflow, through the flow and the commands."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.endpoint.running import ask, endpoint
from tests.flows.test_faults import faults
from tests.plugins import install
from tests.support import device, encode
from thorflow.cli.main import main
from thorflow.errors import DeadlineError, InputError
from thorflow.flows.train import train
from thorflow.recipes.load import load_settings
from thorflow.storage.folder import Folder
from thorflow.tasks.attempt import current_attempt

RECIPE = """
name: light
workload: brightness
data: {source: images, preprocessing: {size: 8, crop_share: 1}}
optimizer: {name: sgd, rate: {peak: 0.0005}}
train: {epochs: 100, batch_size: 8, keep_best: true, patience: 40}
checkpoint: {every_steps: 10}
promotion: {tolerance: 0.002}
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    install(
        tmp_path,
        monkeypatch,
        "thorflow.workloads",
        "tests.workloads.brightness.workload:Brightness",
    )


def test_it_trains_on_two_ranks_resumes_is_gated_reports_and_predicts(
    installed, prefect_server, tmp_path, monkeypatch, caplog, capsys
):
    def stop():
        current_attempt().deadline = datetime.now(UTC)

    monkeypatch.chdir(tmp_path)
    Path("light.yaml").write_text(RECIPE)
    random = np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 10)):
        for value in (0.2, 0.4, 0.6, 0.8):
            for number in range(count):
                pixels = random.normal(255 * value, 8, (8, 8, 3)).astype(np.uint8)
                Folder("images").write(f"{split}/{value}/{number}.png", encode(pixels))

    run = {"run_id": "first", "ranks": 2, "device": device()}
    with faults({10: stop}), pytest.raises(DeadlineError):
        train("light.yaml", **run)
    first = train("light.yaml", **run)
    live = EventAccumulator(f"{first.store}/runs/light/first/tensorboard").Reload()
    assert [event.step for event in live.Scalars("epoch/mae")] == [*range(8, first.steps + 1, 8)]
    errors = {event.step: event.value for event in live.Scalars("epoch/mae")}
    assert errors[first.kept.step] == min(errors.values()) == pytest.approx(first.metrics["mae"])
    assert f"{first.kept.epoch:g}, which had the best" in Path(first.report_url).read_text()
    assert "Continuing from the checkpoint" in caplog.text
    assert first.promoted and first.metrics["mae"] < 0.05 and "top1" not in first.metrics

    worse = train("light.yaml", epochs=1.5, device=device())
    assert worse.metrics["mae"] > first.metrics["mae"] and not worse.promoted
    assert "behind the best champion" in worse.promotion_reason
    report = Path(worse.report_url).read_text()
    assert all(text in report for text in ("Mean absolute error", "Largest error", "grey levels"))
    (event,) = EventAccumulator(first.model_url).Reload().Scalars("val/mae")
    assert event.value == pytest.approx(first.metrics["mae"])

    capsys.readouterr()
    assert main(["predict", "light@champion", "images/val/0.6/0.png", "--json"]) == 0
    (prediction,) = json.loads(capsys.readouterr().out)["predictions"]
    assert prediction["brightness"] == pytest.approx(0.6, abs=0.1)
    with endpoint("light@champion", first.store) as client:
        (served,) = ask(client, Path("images/val/0.6/0.png").read_bytes()).json()["predictions"]
    assert served == prediction | {"input": "a.png"}
    for line in ("models list", "models show light@champion"):
        assert main(line.split()) == 0
        assert "Mean absolute error" in capsys.readouterr().out


def test_a_workload_that_is_not_installed_is_named():
    with pytest.raises(
        InputError, match=r"no workload os\.system.*classification, detection, tabular"
    ):
        load_settings(None, {"workload": "os.system"})
