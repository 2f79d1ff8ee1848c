"""What a person and the automations hear of each outcome, through the command line."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

from thorflow.cli.main import main

# With no margin, only a gain beyond all noise would promote another seed's model.
RECIPE = """
name: buyers
data: {source: rows.csv, validation_share: 0.2, table: {label: bought}}
model: {name: wide_deep, wide_deep: {rows: 1024, width: 4, hidden: [8]}}
optimizer: {name: lazy_adam, rate: {peak: 0.01}}
train: {epochs: 2, batch_size: 32}
cluster: {device: CPU}
promotion: {tolerance: 0, margin: 0}
"""


def write_rows(is_flipped):
    random = np.random.default_rng(0)
    visits, age = random.normal(size=(2, 600)).round(3)
    bought = (visits + random.normal(0, 0.7, 600) > 0) ^ is_flipped
    lines = [f"{v},{a},{'yes' if b else 'no'}" for v, a, b in zip(visits, age, bought, strict=True)]
    Path("rows.csv").write_text("\n".join(["visits,age,bought", *lines]))


@pytest.fixture
def alarms(monkeypatch):
    sent = []
    task = importlib.import_module("thorflow.tasks.publish_model")
    monkeypatch.setattr(task, "emit_event", lambda name, resource, payload: sent.append(payload))
    return sent


def test_only_a_refusal_is_an_alarm_and_it_is_foreseen_and_said_once(
    tmp_path, monkeypatch, capsys, prefect_server, alarms
):
    def run(options=""):
        capsys.readouterr()
        assert main(f"run recipe.yaml {options}".split()) == 0
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    Path("recipe.yaml").write_text(RECIPE)
    write_rows(is_flipped=False)
    assert json.loads(run("--json").out)["outcome"] == "promoted"
    close = json.loads(run("--set seed=2 --json").out)
    assert (close["outcome"], close["promoted"], alarms) == ("too_close", False, [])
    assert f"About {close['samples_needed']:,} more validation rows" in close["promotion_reason"]
    assert "Allowed for luck" in Path(close["report_url"]).read_text()

    write_rows(is_flipped=True)
    foreseen = json.loads(run("--dry-run --json").out)["warnings"][-1]
    assert foreseen.startswith("This run will not become champion. 600 of the champion's 600")
    output, log = run()
    assert log.count(foreseen) == 1
    (alarm,) = alarms
    assert alarm["model"] == "buyers@3" and len(alarm["reason"]) < 400
    assert (output + log).count(alarm["reason"]) == 1
