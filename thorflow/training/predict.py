"""A rank's prediction job."""

import math

import numpy as np

from thorflow.data.images import read_image
from thorflow.data.loader import ahead
from thorflow.data.transforms import evaluation_batch
from thorflow.distributed.heartbeat import heart
from thorflow.distributed.jobs import Predictions, PredictJob
from thorflow.tabular.scoring import predict_rows
from thorflow.training.classifier import Classifier, stored_weights, top_five


def predict(job: PredictJob) -> Predictions:
    if job.model.columns:
        return predict_rows(job, stored_weights(job.model))
    classifier = Classifier(job.model, len(job.images)).load(stored_weights(job.model))
    size = classifier.batch_size

    def make(start: int) -> np.ndarray:
        images = map(read_image, job.images[start : start + size])
        return evaluation_batch(images, job.model.preprocessing)

    top = []
    for inputs in ahead(make, range(0, len(job.images), size)):
        scores = classifier.log_probabilities(inputs)
        for row, best in zip(scores, top_five(scores), strict=True):
            top.append(tuple((job.model.classes[index], math.exp(row[index])) for index in best))
        heart.beat()
    return Predictions(top=tuple(top))
