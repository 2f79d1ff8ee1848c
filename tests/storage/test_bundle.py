import itertools
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thorflow.errors import CorruptError, InputError
from thorflow.records.record import Record
from thorflow.storage.bundle import BundleFormat
from thorflow.storage.folder import Folder


class Sample(Record):
    value: Any = None


SAMPLE = BundleFormat("sample", Sample)
texts = st.text() | st.sampled_from(["{store}", "{{store}/a", "memory://bundles/property/a"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from("abc"), st.binary()), json_values)
def test_what_is_written_is_read(files, value):
    folder = Folder("memory://bundles/property")
    SAMPLE.write(folder, files, Sample(value=value))
    bundle = SAMPLE.open(folder)
    assert bundle.meta == Sample(value=value)
    assert {name: bundle.read(name) for name in bundle.files} == files
    folder.remove()


@pytest.mark.parametrize("writes", range(3))
def test_a_rewrite_that_stops_at_any_write_leaves_the_old_bundle(any_url, monkeypatch, writes):
    folder = Folder(any_url)
    assert SAMPLE.open(folder) is None
    SAMPLE.write(folder, {"a": b"old", "b": b"old"}, Sample())
    write, count = folder.write, itertools.count()

    def write_or_stop(name, data):
        if next(count) == writes:
            raise KeyboardInterrupt
        write(name, data)

    monkeypatch.setattr(folder, "write", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        SAMPLE.write(folder, {"a": b"new", "b": b"new"}, Sample())
    assert SAMPLE.open(folder).read("a") == b"old"

    SAMPLE.write(folder, {"a": b"new", "b": b"new"}, Sample())
    assert SAMPLE.open(folder).read("a") == b"new"


def test_a_changed_or_missing_file_is_corrupt(tmp_path):
    bundle = SAMPLE.write(Folder(str(tmp_path)), {"a": b"1", "b": b"2"}, Sample())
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
    SAMPLE.write(Folder(str(tmp_path)), {}, Sample(value=0.5))
    manifest = tmp_path / "manifest.json"
    manifest.write_text(damage(manifest.read_text()))
    with pytest.raises(CorruptError, match=r"manifest\.json"):
        SAMPLE.open(Folder(str(tmp_path)))


def test_a_newer_version_or_another_kind_is_refused(tmp_path):
    folder = Folder(str(tmp_path))
    BundleFormat("sample", Sample, dict).write(folder, {}, Sample())
    with pytest.raises(InputError, match="Upgrade"):
        SAMPLE.open(folder)
    with pytest.raises(InputError, match="not a model"):
        BundleFormat("model", Sample, dict).open(folder)


@pytest.mark.parametrize(("written_in", "expected"), [(1, "a23"), (2, "a3"), (3, "a")])
def test_a_record_passes_through_each_migration_that_it_has_missed(tmp_path, written_in, expected):
    chain = [lambda old, n=n: {"value": old["value"] + n} for n in "23"]
    folder = Folder(str(tmp_path))
    BundleFormat("sample", Sample, *chain[: written_in - 1]).write(folder, {}, Sample(value="a"))
    assert BundleFormat("sample", Sample, *chain).open(folder).meta.value == expected


def test_a_record_follows_its_store_to_another_place(tmp_path):
    paths = [f"{tmp_path}/old/runs/a", f"{tmp_path}/older/b"]
    SAMPLE.write(Folder(f"{tmp_path}/old") / "inner", {}, Sample(value=paths))
    (tmp_path / "old").rename(tmp_path / "new")
    moved = SAMPLE.open(Folder(f"{tmp_path}/new") / "inner")
    assert moved.meta.value == [f"{tmp_path}/new/runs/a", paths[1]]
