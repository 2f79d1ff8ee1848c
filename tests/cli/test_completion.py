import os
import subprocess
import sys

import pytest

from thorflow.cli.main import main
from thorflow.recipes.shipped import shipped_recipes
from thorflow.registry.versions import Registry


def as_bash_asks(line):
    words = f"thorflow {line}"
    return {
        "_THORFLOW_COMPLETE": "complete_bash",
        "COMP_WORDS": words,
        "COMP_CWORD": str(words.count(" ")),
    }


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("pre", ["prepare", "predict"]),
        ("models pr", ["promote", "prune"]),
        ("run demo --do", ["--do_train", "--do_eval"]),
        ("run ", shipped_recipes()),
        ("serve --recipe wide", ["wide-deep"]),
        ("run demo --set train.epoch", ["train.epochs=", "train.epoch_size="]),
        ("predict ", ["pets@champion", "pets@latest"]),
        ("predict pets@latest --device G", ["GPU"]),
        ("models import w --arch resnet5", ["resnet50", "resnet56"]),
        ("models rollback --store other ", ["cars"]),
        ("models rollback --store memory://bucket ", []),
    ],
)
def test_what_tab_offers(tmp_path, monkeypatch, capsys, line, offers):
    monkeypatch.chdir(tmp_path)
    for store, name in [("thorflow-store", "pets"), ("other", "cars")]:
        Registry(store, name).folder.write("file", b"")
    for name, value in as_bash_asks(line).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match="0"):
        main([])
    assert capsys.readouterr().out.split() == offers


def test_completion_loads_no_heavy_library():
    script = (
        "import atexit, sys; from thorflow.cli.main import main;"
        "atexit.register(lambda: print(*{'prefect', 'numpy', 'fsspec'} & sys.modules.keys()));"
        "main()"
    )
    environment = os.environ | as_bash_asks("run dem")
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["demo"]
