import json
from pathlib import Path

import pytest

from tests.support import publish
from thorflow.cli.main import main


@pytest.fixture
def models(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for run in "abcd":
        publish("thorflow-store", run)

    def command(line, status=0):
        assert main(["models", *line.split()]) == status
        return "".join(capsys.readouterr())

    return command


def test_promote_roll_back_and_prune_are_all_in_the_history(models):
    models("promote net@1")
    assert "The champion is net@4" in models("promote net@latest")
    assert "--lift" in models("rollback net")
    assert "champion (held by a rollback)" in models("list").splitlines()[0]
    models("rollback net --lift")
    assert "Would remove" in models("prune net --keep-versions 1 --dry-run")
    assert json.loads(models("prune net --keep-versions 1 --json"))["versions"] == [2, 3]

    listed = json.loads(models("list net --json"))["versions"]
    assert [(v["version"], v["aliases"]) for v in listed] == [(1, ["champion"]), (4, ["latest"])]
    history = json.loads(models("show net --json"))["history"]
    assert [
        (move["action"], move["version"]) for move in history if move["alias"] == "champion"
    ] == [
        ("set", 1),
        ("set", 4),
        ("rollback", 1),
        ("lift", 1),
        ("prune", 1),
    ]
    assert "Rolled back from version 4" in models("show net@champion")


def test_damage_is_shown_and_hides_no_other_version(models):
    versions = Path("thorflow-store/models/net/versions")
    next(versions.glob("1/*.safetensors")).write_bytes(b"other")
    (versions / "2/manifest.json").write_text("{")
    assert "checksum" in models("show net@1", 1)
    assert ["damaged" in line for line in models("list").splitlines()] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("list ten", "The store has: net"),
        ("promote net", "Say which version"),
        ("promote net@9", "latest version is 4"),
        ("rollback net", "no earlier champion"),
        ("rollback net --lift", "No rollback holds"),
        ("prune net", "--keep-versions"),
    ],
)
def test_bad_input_is_explained(models, line, message):
    assert message in models(line, 2)
