"""The store that release 0.1.0 wrote, with a model and a stopped run of every kind."""

import hashlib
import math
from pathlib import Path

import numpy as np
import pytest

from tests.released.answers import assert_holds
from thorflow.registry.checkpoints import Checkpoints
from thorflow.registry.runs import Run
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import resolve_model
from thorflow.settings.stored import changes
from thorflow.workloads.catalog import workload_named

RELEASE = "2c43c16"
STORE = "thorflow-store"

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("prefect_server")]


def test_it_is_whole(command):
    # Its orphans are datasets that were only evaluated on, or only prepared.
    assert {each["kind"] for each in command("store check")["problems"]} == {"orphan"}


@pytest.mark.parametrize("verb", ["models list", "models show", "predict", "evaluate"])
def test_its_models_answer_as_they_did(command, released, verb):
    lines = [line for line in released if line.startswith(verb)]
    assert lines
    for line in lines:
        assert_holds(command(line), released[line], line)


@pytest.mark.parametrize(
    ("model", "source", "prepared"),
    [
        ("people", "people.csv", "prepare people.csv --set model.name=wide_deep"),
        ("photos", "photos", "prepare photos --set data.validation_share=0.2"),
    ],
)
def test_evaluate_leaves_out_what_they_were_trained_on(command, released, model, source, prepared):
    scores, split = command(f"evaluate {model}@champion --data {source}"), released[prepared]
    assert scores["left_out"]["seen"] >= split["train_samples"]
    assert 0 < scores["val_samples"] <= split["val_samples"]


def sides(folder, workload, prepared):
    read = workload_named(workload).read_samples
    store = str(folder / STORE)
    return [set(read(store, prepared["fingerprint"], s).ids.tolist()) for s in ("train", "val")]


def id_of(file):
    return int.from_bytes(hashlib.sha256(Path(file).read_bytes()).digest()[:8], "little")


@pytest.mark.parametrize(
    ("workload", "line"),
    [
        ("classification", "prepare photos --set data.validation_share=0.2"),
        ("detection", "prepare scenes --set workload=detection --set data.validation_share=0.2"),
        ("tabular", "prepare people.csv --set model.name=wide_deep"),
    ],
)
def test_a_source_keeps_its_sides_less_the_leaks(command, released, notes, folder, workload, line):
    before = released[line]
    if workload == "detection":  # 0.1.0 kept other sides for a path as typed, which no run used.
        before = resolve_model("boxes@1", STORE).record.dataset.model_dump()
    trained_on, held_out = sides(folder, workload, before)
    pairs = [set(map(id_of, pair)) for pair in notes["copies"]]
    leaks = {each for pair in pairs if pair & trained_on for each in pair & held_out}
    assert bool(leaks) == (workload == "classification")

    train, val = sides(folder, workload, command(line))
    assert trained_on <= train
    assert held_out - leaks <= val <= held_out


@pytest.mark.parametrize("name", ["photos", "tuned", "mine", "people", "boxes"])
def test_a_run_stopped_mid_epoch_ends_as_the_one_that_was_not(command, notes, name):
    """Whatever has become of the defaults and the shipped recipes. `photos` names no optimizer."""
    run = Run(STORE, name, "mid-epoch")
    checkpoint = Checkpoints(run.folder / "checkpoints", keep=1).newest()
    began_with = run.start().values
    result = command(notes["stopped"][name])
    assert f"Continuing from the checkpoint of step {checkpoint.step}" in command.log

    unbroken, resumed = (resolve_model(f"{name}@{number}", STORE) for number in (1, 2))
    assert changes(began_with, resumed.record.settings, ["store", "data.source"]) == []
    assert resumed.record.training.steps == unbroken.record.training.steps
    assert resumed.record.dataset.fingerprint == unbroken.record.dataset.fingerprint
    assert resumed.record.signature == unbroken.record.signature
    assert f"{name}@1" in result["promotion_reason"]

    today = resumed.record.code
    assert f"has steps by Thorflow 0.1.0, and goes on with {today}" in command.log
    assert [code.version for code in resumed.record.training.earlier_code] == ["0.1.0"]

    # Another processor rounds differently, but by far less than the last steps move the weights.
    ours, theirs = stored_weights(resumed.ref), stored_weights(unbroken.ref)
    assert distance(ours, theirs) < 0.1 * distance(checkpoint.state, theirs)


def test_its_models_are_exported_and_pruned(command):
    for name in ("photos", "mine", "boxes"):
        assert command(f"models export {name}@champion {name}.onnx")["format"] == "onnx"
        assert command(f"models prune {name} --keep-versions 1 --keep-runs 1")["versions"] == []
    assert "damaged" not in {each["kind"] for each in command("store check")["problems"]}


def test_an_unchanged_source_gives_the_dataset_that_its_run_had(command):
    line = "prepare scenes --set workload=detection --set data.validation_share=0.2"
    before = resolve_model("boxes@1", STORE).record.dataset
    assert command(line)["fingerprint"] == before.fingerprint


def distance(weights, others):
    return math.hypot(*(np.linalg.norm(weights[name] - others[name]) for name in others))
