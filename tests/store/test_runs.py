import pytest

from thorflow.distributed.jobs import ClassScore
from thorflow.errors import InputError
from thorflow.settings import Settings
from thorflow.store.runs import Run


def run(store, **settings):
    return Run(Settings(store=str(store), run_id="night", **settings))


def test_a_finished_stage_is_not_done_again(any_url):
    first, second = ClassScore(samples=2, correct=1), ClassScore(samples=9, correct=9)
    assert not run(any_url).has_finished("train")
    assert run(any_url).once("train", ClassScore, lambda: first) == first
    assert run(any_url).once("train", ClassScore, lambda: second) == first
    assert run(any_url).has_finished("train")


def test_changes_to_the_result_are_named_and_other_changes_are_not(tmp_path):
    harmless = {"cluster": {"ranks": 2}, "checkpoint": {"keep": 5}, "data": {"source": "moved"}}
    run(tmp_path).begin("images")
    run(tmp_path, **harmless).begin("images")
    with pytest.raises(InputError) as refusal:
        run(tmp_path, seed=2, optimizer={"rate": {"peak": 0.5}}, **harmless).begin("other images")
    assert (
        "result: seed was 1 and is now 2; optimizer.rate.peak was 0.1 and is now 0.5; "
        "the images in data.source. "
    ) in str(refusal.value)
