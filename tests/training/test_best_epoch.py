"""Keeping the best epoch and stopping early, with scores that the test dictates."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support import encode
from tests.workloads.brightness.runtime import Regression
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import KeptEpoch
from thorflow.registry.curves import Curves
from thorflow.registry.trained import open_trained
from thorflow.settings import Settings
from thorflow.storage.folder import Folder
from thorflow.training import loop
from thorflow.training.jobs import Criterion, DatasetRef, GateEvaluation, TrainJob
from thorflow.training.train import train
from thorflow.training.validation import best_steps

pytestmark = pytest.mark.usefixtures("mindspore_here")


class Scripted:
    """An epoch has four steps. Weights that it has not seen before get the next error."""

    def __init__(self, root, errors, **chosen):
        for path in ("train/0.2", "train/0.8", "val/0.2", "val/0.8"):
            for number in range(4):
                grey = int(255 * float(path[-3:])) + number + 5 * len(path)
                image = encode(np.full((8, 8, 3), grey, np.uint8))
                Folder(str(root / "images")).write(f"{path}/{number}.png", image)
        fingerprint = prepare(str(root / "images"), str(root)).fingerprint
        self.folder, self.errors, self.seen, self.progress = root / "run", errors, [], []
        settings = Settings(
            data={"preprocessing": {"size": 8}},
            optimizer={"name": "sgd", "rate": {"peak": 0.0005}, "ema": {"decay": 0.5}},
            train={"batch_size": 2, **chosen},
            checkpoint={"every_steps": 2, "keep": 100},
        )
        self.job = TrainJob(
            settings=settings,
            dataset=DatasetRef(store=str(root), fingerprint=fingerprint),
            run_url=str(self.folder),
            criterion=Criterion(name="mae", higher_is_better=False),
        )

    def train(self):
        dataset = PreparedDataset(self.job.dataset.store, self.job.dataset.fingerprint)
        objective = Regression(self.job.settings, dataset)
        return train(self.job, objective, lambda _: self._score, self.progress.append)

    def resume_from(self, step):
        shutil.rmtree(self.folder / "trained")
        for checkpoint in (self.folder / "checkpoints").iterdir():
            if int(checkpoint.name) > step:
                shutil.rmtree(checkpoint)
        return self.train()

    def _score(self, weights):
        if (stored := safetensors.numpy.save(weights)) not in self.seen:
            self.seen.append(stored)
        metrics = {"mae": self.errors[self.seen.index(stored)]}
        return GateEvaluation.of(Evaluation(metrics=metrics, samples=1, groups={}), np.zeros(1))


def test_the_best_average_is_published_and_any_resume_ends_the_same(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(loop, "REPORT_SECONDS", 0)
    run = Scripted(tmp_path, [5, 2, 3, 4], epochs=10, keep_best=True, patience=2)
    whole = run.train()
    assert (whole.steps, whole.stopped_at_epoch) == (16, 4)
    assert whole.kept == KeptEpoch(epoch=2, step=8, metric="mae")
    assert Path(whole.model.weights_url).read_bytes() == run.seen[1]
    state = safetensors.numpy.load_file(next(run.folder.glob("checkpoints/*08/*state*")))
    for name, published in safetensors.numpy.load(run.seen[1]).items():
        np.testing.assert_array_equal(published, state[f"average.{name}"])
    assert sorted(int(path.name) for path in (run.folder / "best").iterdir()) == [4, 8]

    assert run.progress[-1].step == run.progress[-1].total_steps == 16
    sent = [point for progress in run.progress for point in progress.points]
    curves = Curves.of(open_trained(Folder(str(run.folder)))).points(2)
    assert sorted(sent) == sorted(point for point in curves if point.step < 16)

    outcome = {"model", "steps", "kept", "stopped_at_epoch"}
    for step in (16, 10):
        assert run.resume_from(step).model_dump(include=outcome) == whole.model_dump(
            include=outcome
        )
    next(run.folder.glob("best/*08/*weights*")).write_bytes(b"cut short")
    assert run.resume_from(16).model == whole.model
    assert "Passing over the checkpoint of step 8" in caplog.text


def test_a_last_partial_epoch_counts_and_wins_a_tie(tmp_path):
    run = Scripted(tmp_path, [1, 3, 1], epochs=2.5, keep_best=True)
    result = run.train()
    assert (result.kept.epoch, result.stopped_at_epoch) == (2.5, None)
    assert Path(result.model.weights_url).read_bytes() == run.seen[2]


def test_patience_alone_keeps_the_last_weights_and_a_tie_is_no_gain(tmp_path):
    run = Scripted(tmp_path, [2, 1, 1, 1], epochs=10, patience=2)
    result = run.train()
    assert (result.kept, result.stopped_at_epoch) == (None, 4)
    assert Path(result.model.weights_url).read_bytes() == run.seen[3]
    assert not (run.folder / "best").exists()


@pytest.mark.parametrize(("higher_is_better", "expected"), [(True, [2, 4]), (False, [3])])
def test_a_score_that_is_no_number_is_the_worst(higher_is_better, expected):
    curves = {"score": [(1, float("nan")), (2, 0.5), (3, 0.1), (4, 0.5)]}
    assert (
        best_steps(curves, Criterion(name="score", higher_is_better=higher_is_better)) == expected
    )
