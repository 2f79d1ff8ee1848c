from pathlib import Path

import pytest

from tests.registry.nightly import night
from tests.support import write_colours
from thorflow.registry import promotion
from thorflow.registry.check.whole_store import check_store
from thorflow.registry.runs import Run
from thorflow.registry.slimming import slim
from thorflow.registry.versions import Registry
from thorflow.settings import RetentionSettings


@pytest.fixture
def store(tmp_path):
    write_colours(tmp_path / "images", side=8, train=4, val=12)
    return str(tmp_path / "store")


def slim_night(store, run_id, rules=RetentionSettings()):  # noqa: B008
    parent = night(store, f"{store}/../images", run_id)[1]
    slim(Run(store, "net", run_id), Registry(store, "net").latest.version(), rules)
    return parent


def runs_with(store, pattern):
    runs = Path(store, "runs/net")
    return sorted({file.relative_to(runs).parts[0] for file in runs.glob(f"*/{pattern}")})


def test_thirty_nights_leave_the_versions_and_what_a_warm_start_needs(store):
    for number in range(1, 31):
        slim_night(store, f"{number:02}")
    registry = Registry(store, "net")
    assert registry.numbers() == list(range(1, 31))
    assert runs_with(store, "checkpoints") == runs_with(store, "trained/*weights*") == []
    assert runs_with(store, "trained/*optimizer*") == ["29", "30"]
    assert check_store(store, rebuild=None) == []
    promotion.roll_back(registry, None, "test")
    assert slim_night(store, "31").optimizer_state is not None


def test_what_an_earlier_release_left_stays_and_so_does_what_is_asked_for(store):
    night(store, f"{store}/../images", "old")
    for run_id in "abc":
        slim_night(store, run_id)
    slim_night(store, "kept", RetentionSettings(keep_runs=1))
    assert runs_with(store, "checkpoints") == ["kept", "old"]
    assert "old" in runs_with(store, "trained/*optimizer*")
