"""Command lines as people type them."""

from importlib import metadata

import pytest

from tests.cli.typed import call_made
from thorflow.cli.definitions import DeploymentOptions
from thorflow.cli.main import main

LINES = [
    ("rank-table a b --devices 0,1,2", {"hosts": ["a", "b"], "devices": [0, 1, 2]}),
    (
        "rank-table --devices 4,5 --output t.json a",
        {"hosts": ["a"], "devices": [4, 5], "output": "t.json"},
    ),
    ("rank-table --devices=3 a", {"hosts": ["a"], "devices": [3]}),
    ("rank-table --devices 0,1 --devices 2", {"hosts": [], "devices": [2]}),
    ("doctor", {"recipe": "demo", "store": None, "train": False, "report": None}),
    (
        "doctor --set a=1 mine.yaml --set=b=2",
        {"recipe": "mine.yaml", "assignments": ["a=1", "b=2"]},
    ),
    ("doctor '--set=a=[1, 2]' --train", {"assignments": ["a=[1, 2]"], "train": True}),
    ("predict m@1 --device CPU a b --store s", {"urls": ["a", "b"], "device": "CPU", "store": "s"}),
    ("predict m@1 -- -1 '-a b' --json", {"model": "m@1", "urls": ["-1", "-a b", "--json"]}),
    ("evaluate m@1 --data d --ranks 2", {"data": "d", "ranks": 2, "store": "thorflow-store"}),
    ("models rollback m --to 3", {"name": "m", "to": 3, "lift": False}),
    (
        "models prune m --keep-runs 2 --dry-run",
        {"keep_versions": None, "keep_runs": 2, "dry_run": True},
    ),
    (
        "serve --notify a/b --notify-after-hours 3 --cron '0 1 * * *' --limit 2",
        {
            "options": DeploymentOptions(None, [], "0 1 * * *", None, "a/b", 3, None),
            "limit": 2,
            "port": 4200,
        },
    ),
]
FUNCTIONS = {
    "rank-table": "doctor.rank_table",
    "doctor": "doctor.doctor",
    "predict": "predict.predict",
    "evaluate": "commands.evaluate",
    "serve": "commands.serve",
    "models rollback": "models.models_rollback",
    "models prune": "models.models_prune",
}


@pytest.mark.parametrize(("line", "expected"), LINES)
def test_a_line_reaches_its_command(line, expected):
    (function,) = (name for command, name in FUNCTIONS.items() if line.startswith(command))
    call = call_made(line, function)
    assert {name: call[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("typed", "network"),
    [("ResNet50", "resnet50"), ("Mine.py:Build", "Mine.py:Build"), ("my.Nets:f", "my.Nets:f")],
)
def test_only_a_built_in_network_s_name_loses_its_capitals(typed, network):
    call = call_made(f"models import w --name m --arch {typed}", "convert.models_import")
    assert call["arguments"].arch == network


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Missing command"),
        ("models", "Missing command"),
        ("rnu", "'run'"),
        ("run demo --jsno", "--json"),
        ("run demo --do", "No such option: --do"),
        ("run demo --do_eval=maybe", "neither True nor False"),
        ("run demo more", "more"),
        ("run demo --json=yes", "does not take a value"),
        ("models list --store", "requires an argument"),
        ("rank-table --devices", "requires an argument"),
        ("rank-table --devices 0,one", "--devices"),
        ("rank-table a --devices 0 1", "as in 0,1,2,3"),
        ("evaluate m@1", "--data"),
        ("predict m@1", "IMAGE"),
        ("predict m@1 a --device cpu", "--device"),
        ("serve --limit 0", "--limit"),
        ("models import w --name m --arch vgg", "resnet50"),
        ("models rollback m --to 1 --lift", "not allowed with --to"),
    ],
)
def test_a_usage_error_exits_with_2(capsys, line, message):
    assert main(line.split()) == 2
    output, log = capsys.readouterr()
    assert output == ""
    assert message in log


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("-h", "rank-table"),
        ("run -h", "cifar10-thor"),
        ("models --help", "rollback"),
        ("models import --help", "FILE.py:FUNCTION"),
        ("--version", metadata.version("thorflow")),
    ],
)
def test_help_and_the_version_exit_with_0(capsys, line, text):
    assert main(line.split()) == 0
    assert text in capsys.readouterr().out
