"""A night as the flow goes through it, on real images and a real store, but with no network.

The weights are a few bytes that say how many of the validation images the model gets right.
"""

import dataclasses

import numpy as np
import safetensors.numpy

from tests.support import made_by, scores_of
from thorflow.data.dataset import PreparedDataset, discard_damaged_shards
from thorflow.data.prepare import prepare
from thorflow.records.evaluation import Evaluation
from thorflow.records.model import ModelSpec
from thorflow.records.preparation import Preparation
from thorflow.records.record import Record
from thorflow.records.run import Trained, TrainResult
from thorflow.registry import promotion
from thorflow.registry.curves import Curves
from thorflow.registry.gate import seen_samples
from thorflow.registry.gate.ancestry import exposure_of_run
from thorflow.registry.lineage import find_parent
from thorflow.registry.locks import Locks
from thorflow.registry.retention import prune
from thorflow.registry.runs import Run
from thorflow.registry.trained import WEIGHTS, open_trained, write_trained
from thorflow.registry.versions import Registry
from thorflow.settings import Settings
from thorflow.settings.stored import to_values
from thorflow.storage.bundle import read_verified
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.workloads.classification.workload import Classification

IMAGES = Classification()
COUNTS = Trained(steps=1, ranks=1, train_seconds=1, skipped_steps=0, refreshes=0)


def night(store, source, run_id, *, name="net", skill=1.0, retention=None):
    """Returns the verdict, and the parent that it started from."""
    settings = Settings(
        store=store,
        name=name,
        run_id=run_id,
        data={"source": source},
        train={"start_from": "champion", "with_optimizer_state": True},
        promotion={"min_samples": 6},
        retention=retention or {},
    )
    run, lock = Run.of(settings), Locks(store, name).take(run_id)
    try:
        with using(Folder(store), datasets=True):
            data = prepare(source, store)
            discard_damaged_shards(store, data.fingerprint)
            data = prepare(source, store)
            run.begin(settings, data.fingerprint, None if run.start() else find_parent(settings))
            run.once("prepare", Preparation, lambda: data)
        verdict = None
        if not run.has_finished("publish"):
            verdict = _publish(run, settings, data, _train(run, settings, data, skill))
        if retention:
            prune(store, name, settings.retention, "flow")
        return verdict, run.parent()
    finally:
        lock.end()


def read_every_image(store, fingerprint, split):
    images = PreparedDataset(store, fingerprint).split(split)
    for position in range(len(images)):
        images.image(position)
    return images


def _train(run, settings, data, skill):
    if parent := run.parent():
        read_verified(parent.model.weights_url, parent.model.weights_sha256)
        if parent.optimizer_state:
            read_verified(parent.optimizer_state.url, parent.optimizer_state.sha256)
    read_every_image(run.store, data.fingerprint, "train")
    run.folder.write("checkpoints/1/state", b"")
    weights = {"skill": np.array(skill), run.id: np.zeros(1)}
    write_trained(run.folder, weights, {"momentum": np.zeros(1)}, Curves.empty(1), COUNTS)
    trained, preprocessing = open_trained(run.folder), settings.data.preprocessing
    spec = ModelSpec(model=settings.model, classes=data.classes, preprocessing=preprocessing)
    model = spec.with_weights(trained.url(WEIGHTS), trained.sha256(WEIGHTS))
    run.forget("train")
    return run.once("train", TrainResult, lambda: TrainResult(model=model, **dict(COUNTS))).model


def _publish(run, settings, data, model):
    def outputs(model, fingerprint):
        weights = safetensors.numpy.load(read_verified(model.weights_url, model.weights_sha256))
        labels = read_every_image(run.store, fingerprint, "val").labels
        wrong = np.arange(len(labels)) >= weights["skill"] * len(labels)
        return ((labels + wrong) % len(model.classes)).astype(np.float32)

    seen = exposure_of_run(run, data.fingerprint, IMAGES.read_samples)
    seen = dataclasses.replace(seen, outputs=outputs(model, data.fingerprint))
    scores = run.once("evaluate", Evaluation, lambda: scores_of(a=1))
    origin = made_by(scores, data.fingerprint, data.val_fingerprint, settings=to_values(settings))
    registry = Registry(run.store, run.name)
    version = registry.publish(run.id, model, origin, {seen_samples.FILE: seen.encode()})
    verdict = promotion.offer(
        registry, version, IMAGES.measure, settings.promotion, IMAGES.read_samples, outputs, "top1"
    )
    run.once("publish", Record, Record)
    return verdict
