import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import fsspec
import pytest

from tests.s3 import HAS_SEAWEED, new_bucket
from thorflow.errors import InputError
from thorflow.storage.folder import Folder


def test_files_are_listed_read_and_removed_by_their_literal_names(any_url):
    root = Folder(any_url)
    assert root.children() == []
    (root / "[ab]").write("deep/file", b"1")
    (root / "a").write("file", b"2")
    assert root.children() == ["[ab]", "a"]
    assert root.read("[ab]/deep/file") == b"1"

    (root / "[ab]").remove()
    (root / "never").remove()
    assert root.filesystem.find(root.path) == [f"{root.path}/a/file"]
    assert root.read("[ab]/deep/file") is None


def test_create_never_overwrites(any_url):
    folder = Folder(any_url)
    assert folder.create("entry", b"first")
    assert not folder.create("entry", b"second")
    assert folder.read("entry") == b"first"


def test_one_of_many_creators_wins(tmp_path):
    folder = Folder(str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda writer: folder.create("entry", bytes([writer])), range(32)))
    assert won.count(True) == 1
    assert folder.read("entry") == bytes([won.index(True)])
    assert [file.name for file in tmp_path.iterdir()] == ["entry"]


def test_a_file_in_place_of_the_folder_is_bad_input(tmp_path):
    (tmp_path / "store").write_text("mine")
    with pytest.raises(InputError, match="Can't write to the folder"):
        Folder(str(tmp_path / "store")).create("entry", b"")
    assert (tmp_path / "store").read_text() == "mine"


@pytest.mark.parametrize(
    "url",
    [
        "memory://key:hunter2@bucket/store",
        "memory://key:hunter2/with/slashes@bucket",
        "memory://bucket/store?signature=hunter2",
    ],
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(url):
    with pytest.raises(InputError, match="credentials") as refusal:
        Folder(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.skipif(not HAS_SEAWEED, reason="moto takes any key.")
def test_a_wrong_key_is_bad_input_and_not_an_outage(s3_port):
    folder = Folder(new_bucket())
    folder.filesystem = fsspec.filesystem("s3", key="testing", secret="wrong")
    with pytest.raises(InputError, match="Check the credentials"):
        folder.children()


@pytest.mark.skipif(HAS_SEAWEED, reason="SeaweedFS makes a bucket at the first write.")
def test_an_absent_bucket_is_bad_input(s3_port):
    with pytest.raises(InputError, match="s3://absent/store"):
        Folder("s3://absent/store").write("file", b"")


def test_an_unknown_protocol_is_bad_input():
    with pytest.raises(InputError, match="s4://bucket"):
        Folder("s4://bucket")


def test_a_write_outlasts_a_clean_up_that_takes_its_hidden_file(tmp_path, monkeypatch):
    def clean_up(_):
        monkeypatch.undo()
        Folder(str(tmp_path)).remove_partials(timedelta(seconds=-1))

    monkeypatch.setattr(os, "fsync", clean_up)
    assert Folder(str(tmp_path)).create("a", b"whole")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"whole"]
