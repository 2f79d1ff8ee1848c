"""Training, checkpoints and evaluation as a rank runs them."""

import logging
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from mindspore import Tensor

from tests.support import write_colours
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.transforms import evaluation_batch
from thorflow.distributed import cluster
from thorflow.distributed.jobs import DatasetRef, EvaluateJob, TrainJob
from thorflow.distributed.plan import ClusterPlan
from thorflow.errors import DivergedError, InputError
from thorflow.models.choice import build_network
from thorflow.models.layers import Layers
from thorflow.recipes.load import load_settings
from thorflow.store.folder import Folder
from thorflow.training.checkpoints import Checkpoint, Checkpoints
from thorflow.training.evaluate import evaluate
from thorflow.training.train import train

pytestmark = pytest.mark.usefixtures("mindspore_here")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_colours(root / "images", side=8, train=11, val=23)
    fingerprint = prepare(str(root / "images"), str(root)).fingerprint
    return DatasetRef(store=str(root), fingerprint=fingerprint)


def run(dataset, folder, **overrides):
    small = {
        "data.preprocessing.size": 8,
        "model.outputs": 4,
        "optimizer.thor.interval": 2,
        "train.batch_size": 8,
        "train.epochs": 2.5,
        "checkpoint.every_steps": 3,
    }
    settings = load_settings("cifar10-thor", small, overrides)
    return train(TrainJob(settings=settings, dataset=dataset, run_url=str(folder)), lambda _: None)


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, run(dataset, folder)


def test_resuming_mid_epoch_past_a_damaged_checkpoint_ends_bit_for_bit(dataset, trained, caplog):
    folder, whole = trained
    assert (whole.steps, whole.skipped_steps) == (10, 0)
    assert sorted(int(path.name) for path in (folder / "checkpoints").iterdir()) == [6, 9]
    next(folder.glob("checkpoints/*9/*.safetensors")).write_bytes(b"cut short")
    with caplog.at_level(logging.INFO):
        resumed = run(dataset, folder)
    assert "Passing over the checkpoint of step 9" in caplog.text
    assert "Continuing from the checkpoint of step 6" in caplog.text
    assert resumed.model == whole.model
    assert resumed.refreshes == whole.refreshes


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
    for result in (evaluate(job), cluster.evaluate(ClusterPlan(device="CPU", ranks=2), job)):
        assert (result.val_samples, result.top1, result.top5) == (69, correct.sum() / 69, 1)
        assert result.loss == pytest.approx(loss, rel=1e-3)
        assert [(s.samples, s.correct) for s in result.per_class.values()] == [
            (23, count) for count in correct
        ]


def test_a_class_that_the_model_lacks_is_named(dataset, trained):
    model = trained[1].model.model_copy(update={"classes": ("blue", "green", "pink")})
    with pytest.raises(InputError, match="not trained on: red"):
        evaluate(EvaluateJob(model=model, dataset=dataset))


def test_a_diverged_run_says_so_and_stores_no_weights(dataset, tmp_path):
    with pytest.raises(DivergedError, match=r"optimizer\.rate\.peak"):
        run(dataset, tmp_path, **{"optimizer.name": "sgd", "optimizer.rate.peak": 1e30})
    assert not (tmp_path / "trained").exists()


def test_a_batch_larger_than_the_data_is_refused(dataset, tmp_path):
    with pytest.raises(InputError, match=r"train\.batch_size is 34, but there are only 33"):
        run(dataset, tmp_path, **{"train.batch_size": 34})


def test_a_failed_background_write_is_not_lost(tmp_path):
    (tmp_path / "000000001").write_text("a file where the folder belongs")
    checkpoints = Checkpoints(Folder(str(tmp_path)), keep=1)
    checkpoints.save(Checkpoint(1, 0.0, {"x": np.zeros(1)}))
    with pytest.raises((OSError, InputError)):
        checkpoints.wait()
