import re
import sys

import pytest


@pytest.fixture
def documented(tmp_path, monkeypatch, pytestconfig):
    """A working directory with the files that docs/own-network.md shows."""
    page = (pytestconfig.rootpath / "docs/own-network.md").read_text()
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)
