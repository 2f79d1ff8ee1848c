"""The store that the first release wrote, with a history of nights, promotions and prunes."""

from pathlib import Path

import pytest
import safetensors.numpy

from tests.reference import assert_close
from tests.released.answers import assert_holds
from tests.support import write_colours
from thorflow.registry.runs import Run
from thorflow.registry.versions import resolve_model

RELEASE = "bc00c2d"

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("prefect_server")]


def test_it_is_whole(command):
    # Its orphans are datasets that were only evaluated on, or only prepared.
    assert {each["kind"] for each in command("store check")["problems"]} == {"orphan"}


@pytest.mark.parametrize("verb", ["models list", "models show", "predict", "evaluate colours"])
def test_its_models_answer_as_they_did(command, released, verb):
    lines = [line for line in released if line.startswith(verb)]
    assert lines
    for line in lines:
        assert_holds(command(line), released[line], line)


def test_its_table_is_scored_without_the_rows_that_are_not_new(command, released):
    line = "evaluate people@champion --data people"
    now, before = command(line), released[line]
    assert (now["val_samples"], now["left_out"]) == (196, {"seen": 2, "repeated": 2})
    right = [sum(c["correct"] for c in each["per_class"].values()) for each in (before, now)]
    assert 0 <= right[0] - right[1] <= 4
    assert now["metrics"]["auc"] == pytest.approx(before["auc"], abs=0.01)


def test_its_champion_is_exported_and_imported_again(command, released, folder):
    line = "models export colours@champion exported.safetensors"
    assert command(line).keys() >= released[line].keys()
    line = "models import seed.safetensors --name seed --arch resnet20"
    weights = Path(resolve_model("seed@1", "thorflow-store").ref.weights_url).read_bytes()
    (folder / "seed.safetensors").write_bytes(weights)
    assert_holds(command(line), released[line])


def test_its_models_are_compared(command):
    result = command("models compare colours@1 colours@2")
    recalls = [each["a"] for each in result["recall"].values()]
    assert result["metrics"]["macro_recall"]["a"] == pytest.approx(sum(recalls) / 3)
    assert result["data"]["changes"] is not None
    assert "imported" in command("models compare seed@1 colours@1")["data"]["unknown"]


def test_a_source_gives_the_dataset_that_it_gave(command, released):
    now, before = command("prepare unsplit/all"), released["prepare unsplit/all"]
    assert now.keys() >= before.keys()
    assert now["fingerprint"] == before["fingerprint"]


def test_a_finished_run_gives_its_result_again(command, released):
    line = "run table.yaml --set run_id=first"
    assert_holds(command(line), released[line])


def test_a_run_stopped_mid_epoch_goes_on_to_the_weights_of_one_that_was_not(command):
    (step,) = (Run("thorflow-store", "colours", "mid-epoch").folder / "checkpoints").children()
    assert int(step) % 7
    result = command("run images.yaml --set run_id=mid-epoch")
    assert f"Continuing from the checkpoint of step {int(step)}" in command.log
    assert "of colours@2 on 36 images" in result["promotion_reason"]
    assert result["promoted"]
    unbroken = resolve_model("colours@1", "thorflow-store").ref.weights_url
    ours, theirs = map(safetensors.numpy.load_file, (result["weights_url"], unbroken))
    for name in ("conv1.weight", "layer2.1.conv1.weight", "fc.weight"):
        assert_close(ours[name], theirs[name], 0.05)


def test_a_run_stopped_after_training_is_scored_and_gated(command):
    result = command("run table.yaml --set run_id=trained --set train.start_from=champion")
    assert "Training" not in command.log
    assert "of people@1 on" in result["promotion_reason"]
    record = resolve_model("people@latest", "thorflow-store").record
    assert f"Trained by Thorflow 0.1.0, and published by {record.code}" in command.log
    assert [code.version for code in record.training.earlier_code] == ["0.1.0"]


def test_a_new_night_is_gated_on_a_released_champion_s_data_and_pruned(command, released, folder):
    for line in ("models promote colours@2", "models rollback colours --to 1"):
        assert command(line).keys() >= released[line].keys()
    assert_holds(
        command("models rollback colours --lift"), released["models rollback colours --lift"]
    )
    write_colours(folder / "images", side=8, seed=5, val=12)
    warm = "--set train.start_from=colours@2 --set train.with_optimizer_state=true"
    result = command(f"run images.yaml {warm} --set train.epochs=1")
    assert "81 images against 81: 36 added, 36 removed" in command.log
    assert "of colours@1 on 36 images of the champion's validation" in result["promotion_reason"]

    line = "models prune colours --keep-versions 1 --keep-runs 3"
    removed = command(line)
    assert removed.keys() >= released[line].keys()
    assert (removed["versions"], removed["runs"]) == ([4], ["second"])
    assert [each for each in command("store check")["problems"] if each["kind"] == "damaged"] == []
    # No new record names the store's place.
    for record in folder.glob("thorflow-store/**/*.json"):
        assert f"{folder}/thorflow-store" not in record.read_text(), record
