import pytest

from thorflow.errors import CorruptError, InputError
from thorflow.records.results import ClassScore
from thorflow.records.run import RunRecord
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.settings.stored import to_values
from thorflow.storage.formats import RUN

STAGES = ["prepare", "train", "evaluate", "publish"]
RESULT = ClassScore(samples=2, correct=1)


@pytest.fixture
def run(tmp_path):
    return Run(str(tmp_path), "net", "night")


def test_a_finished_stage_is_not_done_again(any_url):
    run = Run(any_url, "net", "night")
    assert not run.has_finished("train")
    assert run.once("train", ClassScore, lambda: RESULT) == RESULT
    assert run.once("train", ClassScore, lambda: ClassScore(samples=9, correct=9)) == RESULT
    assert run.has_finished("train")


def test_changes_to_the_result_are_named_and_other_changes_are_not(run):
    harmless = {"cluster": {"ranks": 2}, "checkpoint": {"keep": 5}, "data": {"source": "moved"}}
    run.begin(Settings(), "images")
    run.begin(Settings(**harmless), "images")
    with pytest.raises(InputError) as refusal:
        run.begin(Settings(seed=2, optimizer={"rate": {"peak": 0.5}}, **harmless), "other images")
    assert (
        "result: seed was 1 and is now 2; optimizer.rate.peak was 0.1 and is now 0.5; "
        "the images in data.source. "
    ) in str(refusal.value)


@pytest.mark.parametrize(("stage", "kept"), [("scratch", 0), *zip(STAGES, range(4), strict=True)])
def test_a_restart_forgets_the_later_stages_once_for_each_request(run, stage, kept):
    def finish():
        run.begin(Settings(), "images")
        run.folder.write("checkpoints/1/state", b"")
        for name in STAGES:
            run.once(name, ClassScore, lambda: RESULT)

    finish()
    assert run.restart(stage, "request")
    assert list(filter(run.has_finished, STAGES)) == STAGES[:kept]
    assert bool((run.folder / "checkpoints").children()) == (kept > 1)
    assert (run.start() is not None) == (kept > 0)
    finish()
    assert not run.restart(stage, "request")
    assert all(map(run.has_finished, STAGES))


def test_a_run_that_never_began_cannot_restart_from_a_later_stage(run):
    with pytest.raises(InputError, match="has no run night"):
        run.restart("evaluate", "request")


def test_a_damaged_stage_is_done_again_and_a_damaged_start_names_the_remedy(run):
    run.begin(Settings(), "images")
    run.folder.write("stages/train.json", b"{")
    assert run.once("train", ClassScore, lambda: RESULT) == RESULT
    run.folder.write("run.json", b"{")
    with pytest.raises(CorruptError, match="restart_from=scratch"):
        run.check(Settings())
    run.restart("scratch", "request")
    run.begin(Settings(), "images")


def test_a_record_opens_whatever_has_become_of_its_settings(run):
    values = to_values(Settings())
    values["train"]["renamed_since"] = values["train"].pop("recompute")
    RUN.write(run.folder, "run.json", RunRecord(settings=values, fingerprint="images", time=""))
    assert run.record().settings == values
    run.check(Settings(), "images")
    with pytest.raises(InputError, match="recompute was False and is now True"):
        run.check(Settings(train={"recompute": True}))
    with pytest.raises(InputError, match=r"does not take: train\.renamed_since"):
        _ = run.start().settings
