import threading
from pathlib import Path

import pytest

from tests.support import publish, wait_for, write_colours
from thorflow.data.dataset import PreparedDataset, is_whole
from thorflow.data.prepare import prepare
from thorflow.data.shards import add_shard
from thorflow.errors import InputError
from thorflow.records.record import Record
from thorflow.records.run import Parent
from thorflow.registry import promotion
from thorflow.registry.locks import Locks
from thorflow.registry.retention import Removed, announce_pruned, prune
from thorflow.registry.runs import Run
from thorflow.registry.versions import Registry, using_model
from thorflow.settings import RetentionSettings, Settings
from thorflow.storage.folder import Folder
from thorflow.storage.leases import in_use, removing, using

KEEP_ONE = RetentionSettings(keep_runs=1, keep_versions=1)


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


def night(store, run_id, *, name="net", finish=True, parent=None):
    """A run on new training images and the same validation files. Returns its dataset."""
    source = Path(store).with_name("images")
    write_colours(source, seed=ord(run_id), train=2, **({} if source.exists() else {"val": 1}))
    fingerprint = prepare(str(source), store).fingerprint
    run = Run(store, name, run_id)
    run.begin(Settings(), fingerprint, parent)
    run.folder.write("checkpoints/1/state", b"")
    if finish:
        publish(store, run_id, dataset=fingerprint)
        run.once("publish", Record, Record)
    return fingerprint


def with_checkpoints(store):
    return sorted(path.parent.name for path in Path(store).glob("runs/*/*/checkpoints"))


def test_only_what_no_alias_rollback_or_unfinished_run_needs_is_removed(store):
    registry = Registry(store, "net")
    datasets = {run: night(store, run) for run in "abcde"}
    for number in (1, 2):
        promotion.promote(registry, number, "root")
    parent = Parent(title="net@3", name="net", version=3, model=registry.version(3).ref)
    datasets["f"] = night(store, "f", finish=False, parent=parent)
    shards = len(list(Path(store, "shards").iterdir()))

    planned = prune(store, "net", KEEP_ONE, "root", dry_run=True)
    assert with_checkpoints(store) == list("abcdef")
    assert prune(store, "net", KEEP_ONE, "root") == planned

    assert registry.numbers() == [1, 2, 3, 5]
    assert with_checkpoints(store) == ["e", "f"]
    # Any version that is left can be made champion, and the gate then needs its dataset.
    assert [run for run in datasets if is_whole(store, datasets[run])] == list("abcef")
    assert len(list(Path(store, "shards").iterdir())) == shards - 1
    assert PreparedDataset(store, datasets["f"]).split("val").pixels(0).shape == (16, 16, 3)
    with pytest.raises(InputError, match="pruned"):
        promotion.promote(registry, 4, "root")
    assert publish(store, "g").number == 6


def test_an_abandoned_run_is_removed_unless_it_is_running(store):
    night(store, "a", finish=False)
    night(store, "b", finish=False)
    lock = Locks(store, "net").take("b")
    prune(store, "net", RetentionSettings(keep_runs=1, unfinished_days=1e-9), "root")
    lock.end()
    assert with_checkpoints(store) == ["b"]


def test_no_dataset_goes_while_another_model_uses_it_or_is_preparing(store):
    shared = night(store, "a")
    Run(store, "another", "x").begin(Settings(), shared)
    own = night(store, "b")
    night(store, "c")
    lock = Locks(store, "third").take("preparing")
    assert prune(store, "net", KEEP_ONE, "root").datasets == ()
    lock.end()
    assert prune(store, "net", KEEP_ONE, "root").datasets == (own,)


def test_what_a_reader_holds_stays_until_it_has_ended(store):
    first = night(store, "a")
    night(store, "b")
    with using_model("net@1", store), using(Folder(store), datasets=True):
        removed = prune(store, "net", KEEP_ONE, "root")
        assert (removed.versions, removed.datasets) == ((), ())
    removed = prune(store, "net", KEEP_ONE, "root")
    assert (removed.versions, removed.datasets) == ((1,), (first,))


def test_a_reader_waits_for_a_prune_that_is_under_way(store):
    def read():
        with using(Folder(store), datasets=True):
            events.append("read")

    events = []
    with removing(Folder(store)):
        (reader := threading.Thread(target=read)).start()
        wait_for(lambda: in_use(Folder(store)).datasets)
        reader.join(0.3)
        events.append("pruned")
    reader.join()
    assert events == ["pruned", "read"]


def test_a_pinned_parent_stays_for_the_next_night(store):
    for run in "abc":
        night(store, run)
    parent = Parent(
        title="net@1", name="net", version=1, model=Registry(store, "net").version(1).ref
    )
    night(store, "d", parent=parent)
    assert prune(store, "net", KEEP_ONE, "root").versions == (2, 3)


def test_datasets_of_evaluations_and_orphan_shards_go_but_a_prepared_one_waits(store, tmp_path):
    night(store, "a")
    write_colours(tmp_path / "other", seed=1, train=2, val=1)
    write_colours(tmp_path / "test", seed=2, val=1)
    prepared = prepare(str(tmp_path / "other"), store).fingerprint
    shards = set(Path(store, "shards").iterdir())
    evaluated = prepare(str(tmp_path / "test"), store, validation_only=True).fingerprint
    add_shard(Folder(store), b"in no dataset")
    assert prune(store, "net", KEEP_ONE, "root").datasets == (evaluated,)
    assert set(Path(store, "shards").iterdir()) == shards
    impatient = RetentionSettings(keep_runs=1, unfinished_days=1e-9)
    assert prune(store, "net", impatient, "root").datasets == (prepared,)


def test_a_prune_reads_no_run_that_an_earlier_one_has_cleared(store, monkeypatch):
    for run in "abcd":
        night(store, run)
        prune(store, "net", KEEP_ONE, "root")
    read, record = set(), Run.record
    monkeypatch.setattr(Run, "record", lambda run: read.add(run.id) or record(run))
    prune(store, "net", KEEP_ONE, "root")
    assert read == {"d"}


def test_nothing_goes_while_a_run_of_the_model_chooses_its_parent(store, caplog):
    for run in "ab":
        night(store, run)
    lock = Locks(store, "net").take("starting")
    assert prune(store, "net", KEEP_ONE, "root") == Removed()
    assert "a run of net is just starting" in caplog.text
    lock.end()


def test_a_reader_keeps_a_version_that_a_killed_prune_had_only_announced(store):
    for run in "ab":
        night(store, run)
    registry = Registry(store, "net")
    announce_pruned(registry, registry.champion.state(), [1], "root")
    with using_model("net@1", store) as version:
        prune(store, "net", KEEP_ONE, "root")
        version.verify()
    prune(store, "net", KEEP_ONE, "root")
    assert registry.numbers() == [2]
