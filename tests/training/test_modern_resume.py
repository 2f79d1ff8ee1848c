"""A run with all that a modern recipe has, stopped and resumed."""

import logging

import numpy as np
import pytest
import safetensors.numpy

from tests.support import write_colours
from thorflow.data.prepare import prepare
from thorflow.models.families.resnet import network as resnet
from thorflow.recipes.load import load_settings
from thorflow.registry.checkpoints import Checkpoints
from thorflow.storage.folder import Folder
from thorflow.training.jobs import DatasetRef, TrainJob
from thorflow.workloads.on_ranks import train

pytestmark = pytest.mark.usefixtures("mindspore_here")

MODERN = {
    "data.preprocessing.size": 8,
    "data.augmentation": {"mixup": 0.8, "cutmix": 1.0, "trivial_augment": True, "rotation": 20},
    "data.balanced_sampling": 0.5,
    "optimizer": {
        "name": "adamw",
        "rate": {"peak": 0.01, "shape": "cosine", "power": 1},
        "weight_decay": 0.05,
        "clip_norm": 0.5,
        "ema": {"decay": 0.9},
    },
    "train": {"batch_size": 8, "epochs": 2.5, "balanced_loss": "logits"},
    "checkpoint.every_steps": 5,
}


def test_it_ends_bit_for_bit_and_publishes_the_average(tmp_path, monkeypatch, caplog):
    three_blocks = resnet.Architecture(resnet.BasicBlock, (1, 1, 1), True)
    monkeypatch.setitem(resnet.DESIGNS, "resnet20", three_blocks)
    write_colours(tmp_path / "images", side=8, train=14, val=2)
    for file in sorted(tmp_path.glob("images/train/red/*"))[:9]:
        file.unlink()
    fingerprint = prepare(str(tmp_path / "images"), str(tmp_path)).fingerprint
    dataset = DatasetRef(store=str(tmp_path), fingerprint=fingerprint)
    run = Folder(str(tmp_path / "run"))
    job = TrainJob(settings=load_settings("cifar10-sgd", MODERN), dataset=dataset, run_url=run.url)
    checkpoints = Checkpoints(run / "checkpoints", keep=2)

    whole = train(job, lambda _: None)
    last = checkpoints.newest()
    assert (last.step, whole.steps, whole.skipped_steps) == (10, 10, 0)
    (run / "checkpoints" / "000000010").remove()
    (run / "trained").remove()
    with caplog.at_level(logging.INFO):
        resumed = train(job, lambda _: None)

    assert "Continuing from the checkpoint of step 5" in caplog.text
    assert resumed.model == whole.model
    np.testing.assert_equal(checkpoints.newest().state, last.state)
    for name, published in safetensors.numpy.load_file(resumed.model.weights_url).items():
        np.testing.assert_array_equal(published, last.state[f"average.{name}"])
        assert not np.array_equal(published, last.state[name])
