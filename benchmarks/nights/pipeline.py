"""A night through Thorflow's own preparation, registry and gate. A learner stands in for ranks."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import PreparedDataset
from thorflow.data.targets.target import Watcher
from thorflow.records.model import DatasetSummary, ModelRef, ModelSpec, Provenance, TrainingCounts
from thorflow.registry.curves import Curves
from thorflow.registry.gate import seen_samples
from thorflow.registry.gate.ancestry import exposure_of_run
from thorflow.registry.gate.verdict import Verdict
from thorflow.registry.lineage import find_parent
from thorflow.registry.promotion import offer
from thorflow.registry.runs import Run
from thorflow.registry.trained import WEIGHTS, open_trained, write_trained
from thorflow.registry.versions import Registry
from thorflow.settings import Settings
from thorflow.settings.stored import to_values
from thorflow.storage.bundle import read_verified
from thorflow.storage.provenance import provenance
from thorflow.workloads.catalog import workload_of

Weights = dict[str, np.ndarray]
_COUNTS = TrainingCounts(steps=1, ranks=1, train_seconds=1, skipped_steps=0, refreshes=0)


class Learner(Protocol):
    def fit(
        self,
        model: ModelSpec,
        dataset: PreparedDataset,
        start: Weights | None,
        effort: float,
        seed: int,
    ) -> Weights:
        """`effort` is the share of the training samples that it gets through."""

    def outputs(self, model: ModelRef, dataset: PreparedDataset) -> np.ndarray:
        """For the validation split."""


def weights_of(model: ModelRef) -> Weights:
    return safetensors.numpy.load(read_verified(model.weights_url, model.weights_sha256))


def play_night(settings: Settings, learner: Learner, effort: float = 1) -> tuple[ModelRef, Verdict]:
    workload = workload_of(settings)
    store = settings.store
    assert settings.data.source is not None
    data = workload.prepare(settings.data.source, store, settings.data, Watcher())
    dataset = PreparedDataset(store, data.fingerprint)
    run = Run.of(settings)
    parent = find_parent(settings)
    run.begin(settings, data.fingerprint, parent)

    spec = ModelSpec(
        workload=workload.name,
        model=settings.model,
        classes=data.classes,
        preprocessing=settings.data.preprocessing,
        columns=parent.model.columns if parent else dataset.record.columns,
    )
    start = weights_of(parent.model) if parent else None
    weights = learner.fit(spec, dataset, start, effort, settings.seed)
    write_trained(run.folder, weights, {}, Curves.empty(1), _COUNTS)
    trained = open_trained(run.folder)
    assert trained is not None
    model = spec.with_weights(trained.url(WEIGHTS), trained.sha256(WEIGHTS))

    def outputs(model: ModelRef, fingerprint: str) -> np.ndarray:
        return learner.outputs(model, PreparedDataset(store, fingerprint))

    read = workload.read_samples
    seen = exposure_of_run(run, data.fingerprint, read)
    seen = replace(seen, outputs=outputs(model, data.fingerprint))
    summary = DatasetSummary.model_validate(data)
    origin = Provenance(settings=to_values(settings), dataset=summary, **provenance())
    registry = Registry(store, settings.name)
    version = registry.publish(run.id, model, origin, {seen_samples.FILE: seen.encode()})
    rules = settings.promotion
    default = workload.measure.metric.name
    return model, offer(
        registry, version, workload.measure_by(rules.metric), rules, read, outputs, default
    )
