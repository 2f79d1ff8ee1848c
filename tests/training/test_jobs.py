"""Training, checkpoints and evaluation as a rank runs them."""

import logging
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from mindspore import Tensor
from scipy.special import softmax

from tests.support import device, write_colours
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import InputError
from thorflow.layers.standard import Layers
from thorflow.models.family import build_network
from thorflow.optim.schedules import RunLength
from thorflow.recipes.load import load_settings
from thorflow.records.model import Code
from thorflow.records.results import Scores
from thorflow.registry.checkpoints import Checkpoint, Checkpoints
from thorflow.storage.folder import Folder
from thorflow.storage.provenance import this_code
from thorflow.training import resuming
from thorflow.training.inherit import inherit
from thorflow.training.jobs import DatasetRef, EvaluateJob, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.classification.training import build_step
from thorflow.workloads.confusion import MOST_MISTAKES
from thorflow.workloads.on_ranks import evaluate_samples, train

pytestmark = pytest.mark.usefixtures("mindspore_here")
TWO_RANKS = ClusterPlan(device=device(), ranks=2)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_colours(root / "images", side=8, train=11, val=23)
    fingerprint = prepare(str(root / "images"), str(root)).fingerprint
    return DatasetRef(store=str(root), fingerprint=fingerprint)


def job_for(dataset, folder, **overrides):
    small = {
        "data.preprocessing.size": 8,
        "model.outputs": 4,
        "optimizer.thor.interval": 2,
        "train.batch_size": 8,
        "train.epochs": 2.5,
        "checkpoint.every_steps": 3,
    }
    settings = load_settings("cifar10-thor", small, overrides)
    return TrainJob(settings=settings, dataset=dataset, run_url=str(folder))


def run(dataset, folder, **overrides):
    return train(job_for(dataset, folder, **overrides), lambda _: None)


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, run(dataset, folder)


def test_resuming_mid_epoch_past_a_damaged_checkpoint_ends_bit_for_bit(dataset, trained, caplog):
    folder, whole = trained
    assert (whole.steps, whole.skipped_steps) == (10, 0)
    assert sorted(int(path.name) for path in (folder / "checkpoints").iterdir()) == [6, 9]
    next(folder.glob("checkpoints/*9/*state.safetensors")).write_bytes(b"cut short")
    with caplog.at_level(logging.INFO):
        resumed = run(dataset, folder)
    assert "Passing over the checkpoint of step 9" in caplog.text
    assert "Continuing from the checkpoint of step 6" in caplog.text
    assert "has steps by" not in caplog.text
    assert resumed.model == whole.model
    assert resumed.refreshes == whole.refreshes


def test_a_run_resumed_after_an_upgrade_names_both_versions(
    dataset, trained, tmp_path, caplog, monkeypatch
):
    folder, whole = trained
    assert (whole.earlier_code, whole.last_code) == ((), this_code())
    shutil.copytree(folder / "checkpoints/000000006", tmp_path / "checkpoints/000000006")
    newer = Code(version="9.0", commit=None, sha256="f" * 64)
    monkeypatch.setattr(resuming, "this_code", lambda: newer)
    # The second attempt goes on from a checkpoint that the newer code wrote.
    for _ in range(2):
        caplog.clear()
        resumed = run(dataset, tmp_path)
        assert (resumed.earlier_code, resumed.last_code) == ((whole.last_code,), newer)
        assert f"has steps by {whole.last_code}, and goes on with Thorflow 9.0" in caplog.text


def test_a_run_resumed_on_two_ranks_keeps_its_schedule(dataset, trained, tmp_path, caplog):
    folder, whole = trained
    shutil.copytree(folder / "checkpoints/000000006", tmp_path / "checkpoints/000000006")
    with caplog.at_level(logging.INFO):
        resumed = jobs.train(TWO_RANKS, job_for(dataset, tmp_path), lambda _: None)
    assert "Continuing from the checkpoint of step 6" in caplog.text
    assert (resumed.steps, resumed.refreshes) == (whole.steps, whole.refreshes)


def test_evaluation_counts_each_image_once_on_any_number_of_ranks(dataset, trained):
    model = trained[1].model
    network = build_network(model.model, 3, Layers()).set_train(False)
    weights = safetensors.numpy.load(Path(model.weights_url).read_bytes())
    for parameter in network.get_parameters():
        parameter.set_data(Tensor(weights[parameter.name]))
    split = PreparedDataset(dataset.store, dataset.fingerprint).split("val")
    inputs = evaluation_batch(map(split.pixels, range(69)), model.preprocessing)
    logits = network(Tensor(inputs)).asnumpy()[:, :3].astype(np.float64)
    correct = np.bincount(split.labels, logits.argmax(1) == split.labels)
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(69), split.labels])

    job = EvaluateJob(model=model, dataset=dataset)
    for evaluation in (evaluate_samples(job), jobs.evaluate_samples(TWO_RANKS, job)):
        np.testing.assert_array_equal(evaluation.output_array(), logits.argmax(1))
        result = Scores.of("classification", evaluation.scores)
        assert (result.val_samples, result.metrics["top1"], result.metrics["top5"]) == (
            69,
            correct.sum() / 69,
            1,
        )
        assert result.metrics["macro_recall"] == pytest.approx(correct.mean() / 23)
        assert np.diag(evaluation.scores.confusion.counts).tolist() == correct.tolist()
        wrong = np.flatnonzero(logits.argmax(1) != split.labels)
        surest = np.sort(softmax(logits[wrong], axis=1).max(1))[::-1][:MOST_MISTAKES]
        mistakes = evaluation.scores.mistakes
        assert [each.probability for each in mistakes] == pytest.approx(surest, rel=1e-3)
        assert {each.position for each in mistakes} <= set(wrong)
        assert result.metrics["loss"] == pytest.approx(loss, rel=1e-3)
        assert [(s.samples, s.correct) for s in result.per_class.values()] == [
            (23, count) for count in correct
        ]


def test_a_class_that_the_model_lacks_is_named(dataset, trained):
    model = trained[1].model.model_copy(update={"classes": ("blue", "green", "pink")})
    with pytest.raises(InputError, match="not trained on: red"):
        evaluate_samples(EvaluateJob(model=model, dataset=dataset))
    known = evaluate_samples(
        EvaluateJob(model=model, dataset=dataset, known_classes_only=True)
    ).scores
    assert (known.samples, list(known.groups)) == (46, ["blue", "green"])


def test_a_batch_larger_than_the_data_is_refused(dataset, tmp_path):
    with pytest.raises(InputError, match=r"train\.batch_size is 34, but there are only 33"):
        run(dataset, tmp_path, **{"train.batch_size": 34})


def test_checkpoints_may_fail_twice_in_a_row_but_not_three_times(tmp_path, caplog):
    (tmp_path / "000000001").write_text("a file where the folder belongs")
    checkpoints = Checkpoints(Folder(str(tmp_path)), keep=1)
    for _ in range(3):
        checkpoints.save(Checkpoint(1, 0.0, {"x": np.zeros(1)}))
    assert caplog.text.count("could not be written") == 2
    with pytest.raises(InputError):
        checkpoints.wait()


def inherited(trained, classes, **options):
    """A new step's weights, and those that it has after inheriting."""
    result = trained[1]
    settings = load_settings("cifar10-thor")
    step = build_step(settings, len(classes), RunLength(1, 1))
    fresh = {name: array.copy() for name, array in step.weights().items()}
    model = result.model.model_copy(update={"classes": classes})
    objective = SimpleNamespace(
        model=model,
        head=("fc.weight", "fc.bias"),
        check_parent=lambda _: None,
        is_new=lambda *_: False,
    )
    inherit(step, objective, result.model, **options)
    return fresh, step.weights(), safetensors.numpy.load_file(result.model.weights_url)


def test_a_network_inherits_the_rows_of_the_classes_that_its_parent_knows(trained):
    fresh, ours, theirs = inherited(trained, ("black", "red", "blue"))
    head = np.stack([fresh["fc.weight"][0], theirs["fc.weight"][2], theirs["fc.weight"][0]])
    np.testing.assert_array_equal(ours["fc.weight"], head)
    np.testing.assert_array_equal(ours["conv1.weight"], theirs["conv1.weight"])


def test_a_new_head_takes_no_row_even_of_a_known_class(trained):
    fresh, ours, theirs = inherited(trained, trained[1].model.classes, new_head=True)
    np.testing.assert_array_equal(ours["fc.weight"], fresh["fc.weight"])
    np.testing.assert_array_equal(ours["conv1.weight"], theirs["conv1.weight"])


def test_chosen_steps_are_profiled_and_the_trace_is_stored(dataset, tmp_path):
    profile = {"optimizer.name": "sgd", "cluster.profile": {"after_step": 2, "steps": 2}}
    job = job_for(dataset, tmp_path, **profile)
    jobs.train(ClusterPlan(device=device(), ranks=1), job, lambda _: None)
    with zipfile.ZipFile(tmp_path / "profile-3-4.zip") as archive:
        (trace,) = [name for name in archive.namelist() if name.endswith("trace_view.json")]
        assert b"MatMul" in archive.read(trace)
