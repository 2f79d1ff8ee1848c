import contextlib
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from thorflow.storage.scratch import dead_scratch, remove_dead_scratch, scratch_folder

UNPACK_AND_WAIT = """
import contextlib, sys
from thorflow.data.sources.catalog import Catalog
with contextlib.ExitStack() as cleanup:
    catalog = Catalog(cleanup)
    catalog.enter(catalog.at(sys.argv[1]))
    print(catalog.scratch, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_an_unpacked_archive_stays_while_its_process_lives_and_goes_after_a_kill(
    tmp_path, temporary
):
    with tarfile.open(archive := tmp_path / "images.tar.gz", "w:gz") as packed:
        packed.add(__file__, "file")
    command = [sys.executable, "-c", UNPACK_AND_WAIT, archive]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline()
        files = set(temporary.rglob("*"))
        assert any(file.is_file() and tarfile.is_tarfile(file) for file in files)
        with scratch_folder():
            assert dead_scratch() == []
        assert set(temporary.rglob("*")) == files
        owner.kill()
    (left,) = temporary.iterdir()
    assert dead_scratch() == [left]
    with scratch_folder():
        assert not left.exists()
    assert list(temporary.iterdir()) == []


def test_it_is_empty_at_first_and_goes_after_an_error(temporary):
    with contextlib.suppress(KeyError), scratch_folder() as folder:
        assert list(folder.iterdir()) == []
        (folder / "file").touch()
        raise KeyError
    assert list(temporary.iterdir()) == []


def test_other_folders_are_left_alone(temporary):
    (temporary / "thorflow-store/contents").mkdir(parents=True)
    (temporary / "thorflow-store/lock").touch()
    (temporary / "thorflow-scratch-link").symlink_to(temporary / "thorflow-store")
    (temporary / "thorflow-scratch-notes").mkdir()
    before = set(temporary.rglob("*"))
    remove_dead_scratch()
    assert set(temporary.rglob("*")) == before


def test_folders_that_are_made_at_the_same_time_all_survive(temporary):
    def use(number):
        with scratch_folder() as folder:
            (folder / "file").write_text(str(number))
            remove_dead_scratch()
            return int((folder / "file").read_text())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(200))) == list(range(200))
    assert list(temporary.iterdir()) == []
