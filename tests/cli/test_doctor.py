import json

import pytest

from tests.support import device
from thorflow.cli.main import main
from thorflow.cluster import devices
from thorflow.cluster.nodes import machine
from thorflow.doctor.setup import check_machine


def test_training_is_checked_and_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small = ["model.name=resnet20", "optimizer.name=sgd", "train.batch_size=8", "cluster.ranks=2"]
    changes = [f"--set={change}" for change in (*small, f"cluster.device={device()}")]
    assert main(["doctor", "--train", *changes]) == 0
    assert "All is well" in capsys.readouterr().out
    report = json.loads((tmp_path / "thorflow-doctor.json").read_text())["content"]
    passed = {finding["name"] for finding in report["findings"] if finding["outcome"] == "ok"}
    assert passed >= {
        "Store",
        "Prefect",
        "Ranks",
        "Collectives",
        "Overflow",
        "THOR",
        "Resume",
        "Step time",
    }
    assert (
        "20.4 ms" in report["findings"][-1]["detail"]
        and "limits it" in report["findings"][-1]["detail"]
    )
    assert list((tmp_path / "thorflow-store").iterdir()) == []


@pytest.mark.cpu_only
def test_each_failure_says_how_to_mend_it(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["doctor", "imagenet-thor-8", "--store", f"{tmp_path}/file/store", "--json"]) == 1
    failed = [
        f for f in json.loads(capsys.readouterr().out)["findings"] if f["outcome"] == "failed"
    ]
    assert {f["name"] for f in failed} == {"Store", "Devices", "Driver", "CANN", "Cluster"}
    assert all(finding["remedy"] for finding in failed)


@pytest.mark.parametrize(("toolkit", "outcome"), [("8.5.0", "ok"), ("8.0.RC3", "failed")])
def test_versions_are_read_from_their_files(tmp_path, monkeypatch, toolkit, outcome):
    files = {
        "cann/compiler/version.info": f"Version={toolkit}\nrequired_package=1\n",
        "usr/local/Ascend/driver/version.info": "Version=25.2.0\nascendhal_version=7.35\n",
        "davinci0": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "cann"))
    found = {f.name: (f.outcome, f.detail) for f in check_machine(machine.this_machine(), True)}
    assert (found["CANN"], found["Driver"]) == ((outcome, toolkit), ("ok", "25.2.0"))
    assert found["Devices"][0] == "ok"


def test_a_pattern_that_matches_nothing_fails(tmp_path, capsys):
    change = "--set=optimizer.rate_factors={head.*: 10}"
    assert main(["doctor", "cifar10-sgd", change, "--store", str(tmp_path), "--json"]) == 1
    findings = json.loads(capsys.readouterr().out)["findings"]
    (failed,) = (finding for finding in findings if finding["outcome"] == "failed")
    assert "The rate_factors pattern 'head.*' matches no trainable parameter" in failed["detail"]
