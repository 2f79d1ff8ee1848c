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
from thorflow.workloads.classes import class_groups
from thorflow.workloads.classification.classifier import Classifier, top_five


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
    own = np.array_split(np.flatnonzero(labels >= 0), ranks)[rank]
    classifier = Classifier(job.model, len(own), job.kernels, job.execution)
    size = classifier.batch_size
    batches = [own[start : start + size] for start in range(0, len(own), size)]

    def make(indices: np.ndarray) -> np.ndarray:
        return evaluation_batch(map(split.image, indices.tolist()), job.model.preprocessing)

    def score(weights: Mapping[str, np.ndarray]) -> Examination:
        classifier.load(weights)
        totals = np.zeros((4, len(classes)))
        answers = np.zeros(len(labels), np.float32)  # From 1, so that the ranks' parts add up.
        for indices, inputs in zip(batches, prefetch(make, batches), strict=True):
            scores, truth = classifier.log_probabilities(inputs), labels[indices]
            best = top_five(scores)
            answers[indices] = best[:, 0] + 1
            hits = best == truth[:, None]
            losses = -scores[np.arange(len(truth)), truth]
            for total, values in zip(totals, (1, hits[:, 0], hits.any(1), losses), strict=True):
                np.add.at(total, truth, values)
            heart.beat()
        # Counted by class, where float32 is exact up to 16 million images.
        samples, top1, top5, loss = sum_arrays([totals])[0].astype(np.float64)
        count = int(samples.sum())
        totals_by_name = {"top1": top1, "top5": top5, "loss": loss}
        evaluation = Evaluation(
            metrics={name: total.sum() / count for name, total in totals_by_name.items()},
            samples=count,
            groups=class_groups(classes, samples, top1),
        )
        return Examination.of(evaluation, sum_arrays([answers])[0] - 1)

    return score
