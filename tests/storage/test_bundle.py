import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thorflow.errors import CorruptError, InputError
from thorflow.storage.bundle import open_bundle, write_bundle
from thorflow.storage.folder import Folder

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from("abc"), st.binary()), json_values)
def test_what_is_written_is_read(files, value):
    folder = Folder("memory://bundles/property")
    write_bundle(folder, "sample", 1, files, {"value": value})
    bundle = open_bundle(folder, "sample", 1)
    assert bundle.meta == {"value": value}
    assert {name: bundle.read(name) for name in bundle.files} == files
    folder.remove()


@pytest.mark.parametrize("writes", range(3))
def test_a_rewrite_that_stops_at_any_write_leaves_the_old_bundle(any_url, monkeypatch, writes):
    folder = Folder(any_url)
    assert open_bundle(folder, "sample", 1) is None
    write_bundle(folder, "sample", 1, {"a": b"old", "b": b"old"}, {})
    write, count = folder.write, itertools.count()

    def write_or_stop(name, data):
        if next(count) == writes:
            raise KeyboardInterrupt
        write(name, data)

    monkeypatch.setattr(folder, "write", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        write_bundle(folder, "sample", 1, {"a": b"new", "b": b"new"}, {})
    assert open_bundle(folder, "sample", 1).read("a") == b"old"

    write_bundle(folder, "sample", 1, {"a": b"new", "b": b"new"}, {})
    assert open_bundle(folder, "sample", 1).read("a") == b"new"


def test_a_changed_or_missing_file_is_corrupt(tmp_path):
    bundle = write_bundle(Folder(str(tmp_path)), "sample", 1, {"a": b"1", "b": b"2"}, {})
    Path(bundle.url("a")).write_bytes(b"3")
    Path(bundle.url("b")).unlink()
    with pytest.raises(CorruptError, match="checksum"):
        bundle.read("a")
    with pytest.raises(CorruptError, match="missing"):
        bundle.read("b")


@pytest.mark.parametrize(
    "damage", [lambda text: text[:40], lambda text: "[]", lambda text: text.replace("0.5", "0.9")]
)
def test_a_damaged_manifest_is_corrupt(tmp_path, damage):
    write_bundle(Folder(str(tmp_path)), "sample", 1, {}, {"top1": 0.5})
    manifest = tmp_path / "manifest.json"
    manifest.write_text(damage(manifest.read_text()))
    with pytest.raises(CorruptError, match=r"manifest\.json"):
        open_bundle(Folder(str(tmp_path)), "sample", 1)


def test_a_newer_version_or_another_kind_is_refused(tmp_path):
    folder = Folder(str(tmp_path))
    write_bundle(folder, "sample", 2, {}, {})
    with pytest.raises(InputError, match="Upgrade"):
        open_bundle(folder, "sample", 1)
    with pytest.raises(InputError, match="not a model"):
        open_bundle(folder, "model", 2)
