"""Scores a classifier. Each validation image goes to exactly one rank."""

from collections.abc import Mapping

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import prefetch
from thorflow.data.samples import class_indices
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import InputError
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.records.evaluation import Evaluation
from thorflow.training.jobs import EvaluateJob, Examination
from thorflow.training.objective import Evaluator
from thorflow.workloads.class_scores import class_groups, class_metrics
from thorflow.workloads.classification.classifier import Classifier, top_five
from thorflow.workloads.confusion import confident_mistakes, confusion_of


def image_evaluator(job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
    split, classes = dataset.split("val"), job.model.classes
    labels = class_indices(dataset.classes, classes)[split.labels]
    if (labels < 0).any() and not job.known_classes_only:
        unknown = [dataset.classes[label] for label in np.unique(split.labels[labels < 0])]
        raise InputError(
            f"The validation data has {len(unknown)} class(es) that the model was not trained on: "
            f"{', '.join(unknown[:10])}. Classes are matched by the names of their folders."
        )
    rank, ranks = world()
    known = np.flatnonzero(labels >= 0)
    own = np.array_split(known, ranks)[rank]
    classifier = Classifier(job.model, len(own), job.kernels, job.execution)
    size = classifier.batch_size
    batches = [own[start : start + size] for start in range(0, len(own), size)]

    def make(indices: np.ndarray) -> np.ndarray:
        return evaluation_batch(map(split.image, indices.tolist()), job.model.preprocessing)

    def score(weights: Mapping[str, np.ndarray]) -> Examination:
        classifier.load(weights)
        # Zero for the other ranks' images, so that the parts add up.
        answers, sureness, in_top5, losses = rows = np.zeros((4, len(labels)), np.float32)
        for indices, inputs in zip(batches, prefetch(make, batches), strict=True):
            scores, truth = classifier.log_probabilities(inputs), labels[indices]
            best = top_five(scores)
            answers[indices] = best[:, 0] + 1
            sureness[indices] = scores.max(1)
            in_top5[indices] = (best == truth[:, None]).any(1)
            losses[indices] = -scores[np.arange(len(truth)), truth]
            heart.beat()
        answers, sureness, in_top5, losses = sum_arrays([rows])[0].astype(np.float64)
        outputs = answers.astype(int) - 1
        truth, predicted = labels[known], outputs[known]
        metrics = {"top5": in_top5[known].mean(), "loss": losses[known].mean()}
        evaluation = Evaluation(
            metrics=class_metrics(truth, predicted) | metrics,
            samples=len(known),
            groups=class_groups(classes, truth, predicted),
            confusion=confusion_of(classes, truth, predicted),
            mistakes=confident_mistakes(classes, labels, outputs, sureness),
        )
        return Examination.of(evaluation, outputs)

    return score
