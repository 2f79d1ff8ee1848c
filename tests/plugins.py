"""Registers a part as `pip install` would leave a package that has it as an entry point."""

import os
from pathlib import Path


def install(folder, monkeypatch, group, part):
    """`part` is MODULE:NAME. Ranks that start after this see it too."""
    name = part.partition(":")[2].lower()
    (package := folder / f"site/{name}-1.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(f"[{group}]\n{name} = {part}\n")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PYTHONPATH", f"{package.parent}{os.pathsep}{Path(__file__).parents[1]}")
