import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_script_in_the_docs_learns_without_prefect(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "thor.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    check = "import sys\nassert 'prefect' not in sys.modules\n"
    (tmp_path / "script.py").write_text(script + check)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert float(output.splitlines()[-1]) < 0.7  # it starts at ln 10 = 2.3


@pytest.mark.usefixtures("mindspore_here")
def test_the_optimizer_in_the_docs_learns_and_has_its_state_saved(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "own-optimizer.md").read_text()
    script = tmp_path / "own_optimizer.py"  # MindSpore compiles from a file's source.
    script.write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    names = importlib.import_module("own_optimizer")
    assert float(names.loss) < 0.7
    assert names.step.state()["mean_square.0.weight"].any()
