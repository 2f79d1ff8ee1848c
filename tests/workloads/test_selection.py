"""Which validation samples a score counts, for each kind of workload."""

import numpy as np
import pytest
from hypothesis import given, strategies

from tests.support import encode
from tests.workloads.brightness.workload import CLASSES, Brightness
from tests.workloads.detection.sources import scenes, write_coco
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.samples import Samples
from thorflow.data.targets.target import Watcher
from thorflow.records.evaluation import Evaluation, Unscored
from thorflow.records.model import ModelRef
from thorflow.registry.gate.measure import Answers
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.settings import DataSettings, ModelSettings, Preprocessing
from thorflow.storage.folder import Folder
from thorflow.training.jobs import FOLDS, LEFT_OUT, NO_FOLD, DatasetRef, EvaluateJob
from thorflow.workloads.classification.workload import Classification
from thorflow.workloads.detection.workload import Detection
from thorflow.workloads.selection import select, share_intervals

NO_IDS = np.zeros(0, np.uint64)
some_ids = strategies.lists(strategies.integers(1, 30), min_size=1, max_size=25)


def samples_of(ids, groups=None):
    groups = None if groups is None else np.uint64(groups)
    return Samples(np.uint64(ids), np.zeros(len(ids), int), ("a", "b"), group_ids=groups)


def model_of(classes, workload="classification"):
    return ModelRef(
        workload=workload,
        weights_url="",
        weights_sha256="",
        model=ModelSettings(name="resnet20"),
        classes=classes,
        preprocessing=Preprocessing(size=8),
    )


def job_for(workload, model, store, fingerprint):
    train, val = (workload.read_samples(store, fingerprint, split) for split in ("train", "val"))
    selection = select(val, SeenSamples(train, val, NO_IDS))
    dataset = DatasetRef(store=store, fingerprint=fingerprint)
    return EvaluateJob(model=model, dataset=dataset, selection=selection)


@given(some_ids, some_ids, some_ids)
def test_each_unseen_sample_counts_once_and_the_rest_is_accounted_for(train, inherited, val):
    seen_samples = SeenSamples(samples_of(train), samples_of(val), np.uint64(inherited))
    selection = select(seen_samples.val, seen_samples)
    counted = np.array(val)[selection.folds() != LEFT_OUT]
    assert sorted(counted) == sorted(set(val) - {*train, *inherited})
    assert selection.left_out.seen == sum(each in {*train, *inherited} for each in val)
    assert selection.left_out.total + len(counted) == len(val)
    unknown = select(seen_samples.val, None).left_out
    assert unknown == Unscored(seen=None, repeated=len(val) - len(set(val)))


def test_a_group_shares_a_fold_and_keeps_it_in_another_dataset():
    ids = np.arange(1000, 1400)
    seen_samples = SeenSamples(samples_of([1]), samples_of(ids, 5 * (ids // 4)), NO_IDS)
    folds = select(seen_samples.val, seen_samples).folds()
    assert (np.ptp(folds.reshape(-1, 4), axis=1) == 0).all()
    assert np.bincount(folds, minlength=FOLDS).min() > 40
    elsewhere = select(samples_of([7, *ids[::-1]]), seen_samples).folds()
    np.testing.assert_array_equal(elsewhere, [NO_FOLD, *folds[::-1]])


def test_a_share_s_interval_is_wider_where_samples_come_in_groups():
    ids = np.arange(400)
    wrong = (ids < 80).astype(np.float32)
    scores = Evaluation(metrics={"top1": 0.8, "top5": 0.9}, samples=400, groups={})
    alone, in_clips = (
        share_intervals(Classification(), Answers(model_of(("a", "b")), samples, wrong), scores)
        for samples in (samples_of(ids), samples_of(ids, ids // 20))
    )
    assert all(np.ptp(in_clips[name]) > 3 * np.ptp(alone[name]) for name in ("top1", "top5"))


@pytest.mark.usefixtures("mindspore_here")
def test_a_detector_is_scored_without_its_training_images(tmp_path, monkeypatch):
    from thorflow.workloads.detection import evaluate

    class Detector:
        """It finds nothing, so that each scored image with a box shows among its worst."""

        design = type("Design", (), {"most_detections": 1})

        def __init__(self, *arguments):
            self.load = self.detect = lambda _: None

    placed = type("Placed", (), {"canvas": None, "on_the_image": lambda *_: np.zeros((1, 6))})
    monkeypatch.setattr(evaluate, "Detector", Detector)
    monkeypatch.setattr(evaluate, "place", lambda *_: placed())
    made = scenes(6, 4)
    made |= {("val", f"copy{n}"): made["train", f"t0{n}"] for n in (1, 2, 3)}
    write_coco(tmp_path / "scenes", made)
    store = str(tmp_path / "store")
    data = Detection().prepare(str(tmp_path / "scenes"), store, DataSettings(), Watcher())
    job = job_for(Detection(), model_of(data.classes, "detection"), store, data.fingerprint)
    result = evaluate.box_evaluator(job, PreparedDataset(store, data.fingerprint))({})
    assert (result.scores.samples, len(result.output_array())) == (4, 7)
    assert sum(group.samples for group in result.scores.groups.values()) == 6
    worst = {each["position"] for each in result.scores.details["worst"]}
    assert len(worst) == 3 and worst < set(job.scored(7))


@pytest.mark.usefixtures("mindspore_here")
def test_so_is_a_workload_whose_evaluator_knows_no_selection(tmp_path, monkeypatch):
    from thorflow.workloads import on_ranks

    random, folder = np.random.default_rng(0), Folder(str(tmp_path / "images"))
    for split in ("train", "val"):
        for value in (0.2, 0.8):
            folder.write(f"{split}/{value}/0.png", encode(random.integers(0, 256, (8, 8, 3), "u1")))
    folder.write("val/0.8/copy.png", folder.read("train/0.8/0.png"))
    store = str(tmp_path / "store")
    fingerprint = prepare(folder.url, store).fingerprint
    zeros = {"1.weight": np.zeros((1, 192), np.float32), "1.bias": np.zeros(1, np.float32)}
    monkeypatch.setattr(on_ranks, "workload_named", lambda _: Brightness())
    monkeypatch.setattr(on_ranks, "stored_weights", lambda _: zeros)
    job = job_for(Brightness(), model_of(CLASSES, "brightness"), store, fingerprint)
    scores = on_ranks.evaluate_samples(job).scores
    assert (scores.samples, scores.left_out.seen) == (2, 1)
    assert scores.metrics == {"mae": pytest.approx(0.5)}
