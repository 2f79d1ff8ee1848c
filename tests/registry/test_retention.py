from pathlib import Path

import pytest

from tests.support import publish, write_colours
from thorflow.data.dataset import PreparedDataset, is_whole
from thorflow.data.prepare import prepare
from thorflow.errors import InputError
from thorflow.registry import promotion
from thorflow.registry.retention import prune
from thorflow.registry.runs import Parent, Run
from thorflow.registry.turns import Turns
from thorflow.registry.versions import Registry
from thorflow.settings import RetentionSettings, Section, Settings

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
        run.once("publish", Section, Section)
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
    assert [run for run in datasets if is_whole(store, datasets[run])] == ["b", "e", "f"]
    assert len(list(Path(store, "shards").iterdir())) == shards - 3
    assert PreparedDataset(store, datasets["f"]).split("val").pixels(0).shape == (16, 16, 3)
    with pytest.raises(InputError, match="pruned"):
        promotion.promote(registry, 4, "root")
    assert publish(store, "g").number == 6


def test_an_abandoned_run_is_removed_unless_it_is_running(store):
    night(store, "a", finish=False)
    night(store, "b", finish=False)
    turn = Turns(store, "net").take("b")
    prune(store, "net", RetentionSettings(keep_runs=1, unfinished_days=1e-9), "root")
    turn.end()
    assert with_checkpoints(store) == ["b"]


def test_no_dataset_goes_while_another_model_uses_it_or_is_preparing(store):
    shared = night(store, "a")
    Run(store, "another", "x").begin(Settings(), shared)
    own = night(store, "b")
    night(store, "c")
    turn = Turns(store, "third").take("preparing")
    assert prune(store, "net", KEEP_ONE, "root").datasets == ()
    turn.end()
    assert prune(store, "net", KEEP_ONE, "root").datasets == (own,)
