"""Any one damaged file of a store, and `thorflow store check`."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.registry.nightly import night
from tests.support import write_colours
from thorflow.cli.main import main
from thorflow.data.prepare import prepare
from thorflow.registry import locks
from thorflow.registry.check.whole_store import check_store
from thorflow.registry.litter import remove_litter
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry, resolve_model
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.workloads.catalog import prepare_for_training

KEEP_ONE = {"keep_runs": 1, "keep_versions": 1}


@pytest.fixture
def source(tmp_path):
    write_colours(tmp_path / "images", side=8, all=20)
    return str(tmp_path / "images/all")


@pytest.fixture
def store(tmp_path, source, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.02)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    store = str(tmp_path / "store")
    for run_id, name in (("a", "net"), ("b", "net"), ("c", "other")):
        night(store, source, run_id, name=name)
    for stand_in in Path(store).glob("runs/*/*/checkpoints"):
        shutil.rmtree(stand_in)
    return store


def damaged_copies(store):
    """Each has one file cut short. Of the 16 parts of the hold-out, one stands for all."""
    for path in Folder(store).files():
        if not path.startswith("sides/") or path.endswith("/3.json"):
            copy = Path(store).with_name("copy")
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(store, copy)
            (copy / path).write_bytes((copy / path).read_bytes()[:50])
            yield str(copy), path


def check(store, repair=False):
    return check_store(store, prepare_for_training, repair=repair)


def test_no_one_damaged_file_stops_a_night_or_a_command(store, source, capsys):
    for copy, path in damaged_copies(store):
        for line in ("list", "prune net --keep-runs 9", "promote net@2"):
            assert main(["models", *line.split(), "--store", copy]) == 0, path
        verdict, parent = night(copy, source, "next", retention=KEEP_ONE)
        assert (verdict.promoted, parent.title) == (True, "net@2"), (path, verdict.reason)
        assert main(["models", "show", "net", "--store", copy]) == 0, path


def test_the_check_finds_each_and_its_repair_loses_no_version(store):
    assert check(store) == []
    for copy, path in damaged_copies(store):
        before = Folder(copy).files()
        found = check(copy)
        assert any(path.startswith(each.path) and each.kind == "damaged" for each in found), path
        assert Folder(copy).files() == before
        assert all(each.repaired for each in check(copy, repair=True)), path
        assert check(copy) == [], path
        for model, number in (("net@champion", 2), ("net@1", 1), ("other@latest", 1)):
            version = resolve_model(model, copy)
            version.verify()
            assert version.number == number, path


def test_a_champion_with_no_other_copy_gives_way_to_the_one_before(store, source, capsys):
    shutil.rmtree(Path(store, "runs/net/b/trained"))
    Path(resolve_model("net@2", store).ref.weights_url).write_bytes(b"half")
    verdict, parent = night(store, source, "next")
    assert (verdict.promoted, parent.title) == (False, "net@1")
    assert "store check --repair" in verdict.reason

    assert main(["store", "check", "--store", store]) == 1
    assert "damaged   models/net/versions/2: " in capsys.readouterr().out
    assert main(["store", "check", "--repair", "--json", "--store", store]) == 0
    outcomes = [each["outcome"] for each in json.loads(capsys.readouterr().out)["problems"]]
    assert "The champion is now version 1." in outcomes[0]
    (kept,) = Path(store).glob("lost+found/*/models/net/versions/2/*weights.safetensors")
    assert kept.read_bytes() == b"half"
    assert night(store, source, "another")[0].promoted


def test_orphans_and_leftovers_are_cleared_but_not_under_one_who_is_working(store, tmp_path):
    write_colours(tmp_path / "test", seed=3, val=1)
    evaluated = prepare(str(tmp_path / "test"), store, validation_only=True).fingerprint
    leftovers = ["mail/job/pod/1", "models/net/versions/9/weights", "shards/.partial-1"]
    for path in [*leftovers, "notes/mine.json"]:
        Folder(store).write(path, b"x")
    with using(Folder(store), datasets=True):
        assert check(store, repair=True) == []
    assert {(each.kind, each.path) for each in check(store, repair=True)} == {
        *(("leftover", path.removesuffix("/weights")) for path in leftovers),
        ("orphan", f"datasets/{evaluated}"),
    }
    assert check(store) == []
    assert Folder(store).read("notes/mine.json") == b"x"


def test_a_finished_run_clears_what_killed_ones_left(store):
    for path in (
        "runs/net/b/checkpoints/1/.partial-1",
        "shards/.partial-old",
        "shards/.partial-new",
    ):
        Folder(store).write(path, b"")
    os.utime(f"{store}/shards/.partial-old", (0, 0))
    remove_litter(Run(store, "net", "b"))
    assert [file.name for file in Path(store).rglob(".partial-*")] == [".partial-new"]


def test_the_champions_optimizer_state_outlasts_refused_nights(store, source, caplog):
    for run_id in "xyz":
        verdict, parent = night(store, source, run_id, skill=0.7, retention=KEEP_ONE)
        assert not verdict.promoted and parent.optimizer_state
    Run(store, "net", "b").expire()
    assert night(store, source, "lost")[0].promoted
    assert "Starting with a new optimizer state" in caplog.text
    assert Registry(store, "net").champion.version() == 6


def test_the_check_and_its_repair_work_on_an_object_store(any_url, source):
    night(any_url, source, "a")
    store = Folder(any_url)
    store.write(f"shards/{(store / 'shards').children()[0]}", b"other")
    repairs = check(any_url, repair=True)
    assert any(each.outcome.startswith("Rebuilt from") for each in repairs)
    assert check(any_url) == []
