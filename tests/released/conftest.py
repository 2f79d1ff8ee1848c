"""Each test gets its own copy of the folder that its module's `RELEASE` wrote, in another place.

`answers.json` there has what the release's own commands printed.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from thorflow.cli.main import main
from thorflow.storage.document import digest


@pytest.fixture(scope="module")
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name(request.module.RELEASE) / "store.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def notes(unpacked):
    return json.loads((unpacked / "answers.json").read_text())


@pytest.fixture
def folder(unpacked, notes, tmp_path, monkeypatch):
    folder = tmp_path / "released"
    store = folder / "thorflow-store"
    shutil.copytree(unpacked, folder, ignore=shutil.ignore_patterns(store.name))
    # A store's files are replaced and never edited, so the copies can share them.
    shutil.copytree(unpacked / store.name, store, copy_function=os.link)
    # A store knows a source's sides by its place. A user's source stays there, but these moved.
    for source in folder.iterdir():
        before = store / "sides" / digest([f"{notes['folder']}/{source.name}", 0.2, 0])
        if before.exists():
            before.rename(before.with_name(digest([str(source), 0.2, 0])))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def released(folder, notes):
    """Each command's answer, with the store where it is now."""
    answers = json.dumps(notes["answers"])
    moved = answers.replace(f"{notes['folder']}/thorflow-store", f"{folder}/thorflow-store")
    return json.loads(moved)


@pytest.fixture
def command(folder, capsys):
    def answer(line):
        status = main([*line.split(), "--json"])
        output, answer.log = capsys.readouterr()
        assert status == 0, answer.log
        return json.loads(output)

    return answer
