"""Labels image files."""

import math

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.data.images import read_image
from thorflow.data.loader import prefetch
from thorflow.data.transforms import evaluation_batch
from thorflow.registry.trained import stored_weights
from thorflow.training.jobs import PredictJob
from thorflow.workloads.classification.classifier import Classifier, top_five
from thorflow.workloads.predictions import Json
from thorflow.workloads.ranked import ranked_prediction


def predict_images(job: PredictJob) -> list[Json]:
    classifier = Classifier(job.model, len(job.inputs)).load(stored_weights(job.model))
    size = classifier.batch_size

    def make(start: int) -> np.ndarray:
        images = map(read_image, job.inputs[start : start + size])
        return evaluation_batch(images, job.model.preprocessing)

    predictions = []
    for inputs in prefetch(make, range(0, len(job.inputs), size)):
        scores = classifier.log_probabilities(inputs)
        for row, best in zip(scores, top_five(scores), strict=True):
            ranked = ((job.model.classes[index], math.exp(row[index])) for index in best)
            predictions.append(ranked_prediction(ranked))
        heart.beat()
    return predictions
