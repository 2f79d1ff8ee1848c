import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import wait_for, write_colours
from thorflow.cli.main import main
from thorflow.cli.terminal import Terminal


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_prepare_prints_one_json_object_or_a_summary(tmp_path, capsys):
    write_colours(tmp_path / "[bold]", train=4, val=2)
    (tmp_path / "[bold]/train/red/[red]:smile:.png").touch()

    assert main(["prepare", "[bold]", "--json"]) == 0
    output, log = capsys.readouterr()
    result = json.loads(output)
    path = f"{tmp_path}/[bold]/train/red/[red]:smile:.png"
    assert result["classes"] == ["blue", "green", "red"]
    assert (result["train_samples"], result["val_samples"]) == (12, 6)
    assert result["skipped"] == [{"path": path, "reason": "the file is empty"}]
    assert path in log

    assert main(["prepare", "[bold]"]) == 0
    assert result["fingerprint"] in capsys.readouterr().out


def test_prepare_lists_the_rows_that_it_left_out_of_a_table(tmp_path, capsys):
    rows = [f"{age},{age % 2}" for age in range(200)]
    (tmp_path / "people.csv").write_text("\n".join(["age,label", *rows, "age,label"]))
    assert main(["prepare", "people.csv", "--set", "model.name=wide_deep"]) == 0
    assert "people.csv: 1 row left out (repeated header): line 202" in capsys.readouterr().out


def test_a_dry_run_shows_the_settings_and_trains_nothing(tmp_path, capsys):
    assert main(["run", "demo", "--set", "train.epochs=3", "--dry-run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["settings"]["train"]["epochs"] == 3
    assert not list(tmp_path.glob("thorflow-store/runs"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run dmeo", "dmeo"),
        ("run demo --set train.epoch=1", "Did you mean train.epochs"),
        ("run demo --set train.epochs", "KEY=VALUE"),
        ("run demo --set train.epochs=many", "train.epochs is 'many'"),
        ("run demo --set store=memory://key:hunter2@bucket", "credentials"),
        ("run imagenet-thor", "--set data.source="),
        ("run demo --set credentials=hunter2", "must name a block"),
        ("serve --cron nightly", "not a cron line"),
        ("serve --timezone CEST+2", "Europe/Paris"),
        ("serve --set train.epochs=0", "train.epochs"),
        ("serve --set run_id=7", "run_id"),
        ("serve --deployments absent.yaml", "absent.yaml"),
        ("serve --deployments absent.yaml --timezone UTC", "--timezone"),
        ("prepare absent", "absent does not exist"),
        ("evaluate net@latest --data .", "no net@latest"),
        ("predict net image.png", "NAME@latest"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(tmp_path, capsys, command, message):
    assert main([*command.split(), "--json"]) == 2
    output, log = capsys.readouterr()
    assert message in log
    assert message in json.loads(output)["error"]
    assert "hunter2" not in output + log
    assert not list(tmp_path.iterdir())


def test_the_bar_shows_the_detail_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with Terminal(verbose=False) as terminal:
        terminal.show_progress("Training", 30, 400, "loss 1.234  1,056.0 images/s")
    shown = capsys.readouterr().err
    assert all(part in shown for part in ["30/400", "loss 1.234  1,056.0 images/s", "left"])


def test_an_interrupt_during_the_imports_prints_no_traceback():
    command = [Path(sys.executable).with_name("thorflow"), "run", "demo", "--json"]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    libraries = psutil.Process(run.pid).memory_maps
    wait_for(lambda: any("pydantic_core" in library.path for library in libraries()), pause=0)
    run.send_signal(signal.SIGINT)
    assert run.communicate(timeout=60) == ('{"error": "Interrupted."}\n', "Error: Interrupted.\n")
    assert run.returncode == 1


def test_the_flow_s_process_loads_no_mindspore():
    script = (
        "import sys, thorflow.flows.train, thorflow.flows.evaluate;"
        "from thorflow.cli import app, commands, convert, doctor, models, predict, prepare, store;"
        "print('mindspore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
