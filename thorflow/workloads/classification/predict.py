"""A rank's half of prediction: from batches of prepared images to their logits."""

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.training.jobs import PredictJob
from thorflow.workloads.classification.classifier import Classifier
from thorflow.workloads.predicting.rank import answer_arrays
from thorflow.workloads.predictions import Json

_MANY = 256
_compiled: dict[tuple[str, bool], Classifier] = {}


def predict_images(job: PredictJob) -> list[Json]:
    def logits(images: np.ndarray) -> np.ndarray:
        classifier = _classifier(job.model, alone=len(images) == 1)
        size = classifier.batch_size
        parts = []
        for start in range(0, len(images), size):
            parts.append(classifier.logits(images[start : start + size]).copy())
            heart.beat()
        return np.concatenate(parts)

    return answer_arrays(job, logits)


def _classifier(model: ModelRef, alone: bool) -> Classifier:
    """A graph has one batch size, so the rank keeps one for an image and one for many."""
    key = model.weights_url, alone
    if key not in _compiled:
        _compiled[key] = Classifier(model, 1 if alone else _MANY).load(stored_weights(model))
    return _compiled[key]
