"""A format that Thorflow does not know, added by this file alone."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.plugins import install
from thorflow.data.prepare import prepare
from thorflow.data.readers.reader import Layout, Reader
from thorflow.data.sources.samples import Sample, is_image
from thorflow.errors import InputError
from thorflow.settings import SourceSettings


def read(source, folder, entries):
    """As Kaggle's cat.1.jpg: the class is the start of the file's name."""
    images = [node for node in source.children(folder) if is_image(node)]
    if not images or not all(node.name.count(".") == 2 for node in images):
        return None
    return Layout("classes in names", [Sample("", n, n.name.partition(".")[0]) for n in images])


PREFIXES = Reader("class", ("prefixes",), read)


@pytest.fixture
def pets(tmp_path):
    (folder := tmp_path / "pets").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(40, 8, 8, 3))):
        name = f"{('cat', 'dog')[number % 2]}.{number}.png"
        Image.fromarray(np.uint8(pixels)).save(folder / name)
    (folder / "notes.md").write_text("Pets")
    return folder


def test_it_gets_archives_patterns_the_holdout_and_the_ledger(pets, tmp_path, monkeypatch):
    store = str(tmp_path / "store")
    with pytest.raises(InputError, match="format is prefixes, but here it must be one of"):
        prepare(str(pets), store, settings=SourceSettings(format="prefixes"))

    install(tmp_path, monkeypatch, "thorflow.readers", "tests.data.test_own_reader:PREFIXES")
    archive = shutil.make_archive(str(pets), "zip", pets)
    data = prepare(archive, store, settings=SourceSettings(exclude=["*.3?.png"]))
    assert data.decisions[0] == "Found classes in names."
    assert (data.classes, data.train_samples + data.val_samples) == (("cat", "dog"), 30)
    assert data.val_samples >= 2
    unused = " ".join(f"{entry.path} {entry.reason}" for entry in data.unused)
    assert "notes.md" in unused
    assert "10 images" in unused
