"""How a recipe names the user's code, and what counts as its source. None of it is run."""

import shutil
import sys
from pathlib import Path

import pytest

from thorflow.errors import InputError
from thorflow.recipes.keys import by_key
from thorflow.recipes.load import load_settings
from thorflow.registry.runs import Run
from thorflow.storage.folder import Folder
from thorflow.storage.user_source import sources_of

pytestmark = pytest.mark.usefixtures("documented")


def test_arguments_have_yaml_s_types_and_one_can_be_changed_alone():
    written = "{rate: 1e-3, name: '1e-3', depths: [2, [3]], on_top: true, more: {none: null}}"
    settings = load_settings("mine.yaml", {"model.args": written, "model.args.width": "32"})
    expected = {"rate": 0.001, "name": "1e-3", "depths": [2, [3]], "on_top": True}
    assert settings.model.args == expected | {"more": {"none": None}, "width": 32}
    assert settings.model.name == f"{Path.cwd()}/mine.py:build"
    assert load_settings(None, by_key(settings)) == settings


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.name": "mine.py"}, "should be .*'resnet18'.*FILE.py:FUNCTION"),
        ({"model.name": "s3://store/mine.py:build"}, "FILE.py:FUNCTION"),
        ({"train.loss": "focal"}, "train.loss is 'focal', but it should be FILE.py:FUNCTION"),
        ({"model.name": "resnet20"}, "model.args is set, but model.name names no function"),
        ({"model.args": "[1]"}, r"model.args is \[1\]"),
        ({"model.args": "&a {a: *a}"}, "more than the limit"),
        ({"model.args": "{a: !!python/name:os.getcwd }"}, "tags"),
        ({"model.args.outputs": 3}, "Set model.outputs"),
        ({"train.recompute": True}, "Only Thorflow's networks take train.recompute"),
        ({"workload": "tabular"}, "the tabular workload takes none"),
        ({"model.name": "absent.py:build"}, "has no file .*absent.py"),
        ({"model.name": "absent.module:build"}, "has no module absent.module"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        sources_of(load_settings("mine.yaml", overrides))


def test_the_source_is_what_the_module_imports(monkeypatch):
    files = {
        "__init__.py": "raise RuntimeError('It was run.')",
        "nets/big.py": "import os, mindspore, yaml\nfrom ..parts import block",
        "parts/__init__.py": "",
        "parts/block.py": "def later():\n    import team.parts.norm",
        "parts/norm.py": "",
        "parts/unused.py": "",
    }
    for name, text in files.items():
        Folder("team").write(name, text.encode())
    monkeypatch.syspath_prepend(Path.cwd())
    sources = sources_of(load_settings(None, {"model.name": "team.nets.big:build"}))
    assert set(sources) == {"yaml", *(f"team/{name}" for name in files if "unused" not in name)}
    assert "team" not in sys.modules


def test_a_run_goes_on_after_its_source_has_moved_but_not_after_an_edit():
    Path("mine.py").write_text("import focal\n" + Path("mine.py").read_text())
    settings = load_settings("mine.yaml", {"run_id": "first"})
    (run := Run.of(settings)).begin(settings, "images")
    Path("moved").mkdir()
    for file in ("mine.py", "focal.py"):
        shutil.move(file, "moved")
    moved = load_settings("mine.yaml", {"model.name": "moved/mine.py:build"})
    run.check(moved)
    Path("moved/focal.py").write_text("")
    with pytest.raises(InputError, match=r"its result: the source of focal\.py\."):
        run.check(moved)


def test_a_store_never_chooses_the_code():
    settings = load_settings("mine.yaml", {"run_id": "first", "train.loss": "focal.py:build"})
    (run := Run.of(settings)).begin(settings, "images")
    never_recalled = by_key(settings).keys() - by_key(run.start().settings).keys()
    assert never_recalled == {"model.name", "model.args", "train.loss", "train.loss_args"}
    recipe = shutil.copy("mine.yaml", settings.store)
    with pytest.raises(InputError, match="a recipe inside the store may not name code"):
        load_settings(recipe)
    assert load_settings(recipe, {"model.name": "mine.py:build"}).model == settings.model
