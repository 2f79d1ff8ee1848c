"""Nights at the gate, with made-up samples and models whose answers are given as functions."""

import itertools
import zlib

import numpy as np

from tests.support import made_by, scores_of, stored_model
from thorflow.data.samples import Samples
from thorflow.errors import CorruptError
from thorflow.registry import promotion
from thorflow.registry.gate import seen_samples
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.registry.versions import Registry
from thorflow.settings import PromotionSettings, Settings
from thorflow.settings.stored import to_values
from thorflow.workloads.catalog import workload_named


def photos(classes, numbers):
    """Each is (what it really shows, its number), and maps to its label."""
    return {(name, number): name for name in classes for number in numbers}


def knows(share=1.0):
    """A model that names the first `share` of each hundred photos of a class rightly."""
    return lambda name, number: name if number % 100 < round(100 * share) else None


class Nights:
    def __init__(self, store, **rules):
        self.store, self.rules = store, PromotionSettings(**rules)
        self.registry = Registry(str(store), "net")
        self.datasets, self._models, self._nights = {}, {}, itertools.count()
        self.runs_of_models = 0
        self.group_size = 1
        """So many photos in a row are of one patient."""

    def night(
        self, train, val, answer, *, inherited=(), table=False, run_id=None, calibration=None
    ):
        """`answer` gives a photo's class, or None for a wrong one. For a table it gives a logit."""
        run_id = run_id or f"night-{next(self._nights)}"
        classes = tuple(sorted(set(train.values())))
        model = stored_model(self.store, run_id.encode()).model_copy(
            update={
                "classes": classes,
                "signature": {"gives_logits": table},
                "calibration": calibration,
            }
        )
        self.datasets[run_id], self._models[model.weights_sha256] = val, answer
        seen = SeenSamples(
            train=_samples(train, classes, self.group_size),
            val=_samples(val, classes, self.group_size),
            inherited=_ids(inherited),
            outputs=self._outputs(model, run_id),
        )
        origin = made_by(scores_of(a=1), run_id, settings=self._settings)
        self.published = self.registry.publish(
            run_id, model, origin, {seen_samples.FILE: seen.encode()}
        )
        self.runs_of_models = 0
        workload = workload_named("tabular" if table else "classification")
        measure, default = workload.measure_by(self.rules.metric), workload.measure.metric.name
        return promotion.offer(
            self.registry, self.published, measure, self.rules, None, self._outputs, default
        )

    def offer(self, run_id=None, **correct):
        """So many of each class's 1,000 validation photos are right."""
        correct = correct or {"a": 900, "b": 900}
        train, val = photos(correct, range(1000, 1010)), photos(correct, range(1000))
        return self.night(
            train, val, lambda name, n: name if n < correct[name] else None, run_id=run_id
        )

    def promoted(self, *correct):
        return [self.offer(a=count, b=count).promoted for count in correct]

    @property
    def _settings(self):
        return to_values(Settings(promotion=self.rules))

    @property
    def champion(self):
        return self.registry.champion.version()

    def _outputs(self, model, fingerprint):
        if fingerprint not in self.datasets:
            raise CorruptError("The dataset is damaged.")
        self.runs_of_models += 1
        val, answer = self.datasets[fingerprint], self._models[model.weights_sha256]
        if model.signature.get("gives_logits"):
            return np.float32([answer(*photo) for photo in val])

        def index(photo):
            if (name := answer(*photo)) in model.classes:
                return model.classes.index(name)
            return int(photo[0] == model.classes[0])

        return np.float32([index(photo) for photo in val])


def _ids(labelled):
    return np.array([zlib.crc32(name.encode()) << 32 | n for name, n in labelled], np.uint64)


def _samples(labelled, classes, group_size):
    labels = np.int32([classes.index(name) for name in labelled.values()])
    groups = _ids((name, number - number % group_size) for name, number in labelled)
    return Samples(_ids(labelled), labels, classes, group_ids=groups)
