"""A rank's evaluation job. Each validation image goes to exactly one rank."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import ahead
from thorflow.data.transforms import evaluation_batch
from thorflow.distributed.exchange import sum_arrays, world
from thorflow.distributed.heartbeat import heart
from thorflow.distributed.jobs import EvaluateJob, Examination
from thorflow.errors import InputError
from thorflow.records.evaluation import ClassScore, Evaluation
from thorflow.tabular.scoring import row_scorer
from thorflow.training.classifier import Classifier, stored_weights, top_five

Scorer = Callable[[Mapping[str, np.ndarray]], Examination]


def evaluate(job: EvaluateJob) -> Evaluation:
    return make_scorer(job)(stored_weights(job.model)).scores


def examine(job: dict[str, Any]) -> dict[str, Any] | None:
    """From JSON to JSON. All ranks have the same result, and it is large, so only one sends it."""
    parsed = EvaluateJob.model_validate(job)
    result = make_scorer(parsed)(stored_weights(parsed.model))
    return result.model_dump() if world()[0] == 0 else None


def make_scorer(job: EvaluateJob) -> Scorer:
    """It scores any weights of the job's kind of model, and compiles once."""
    dataset = PreparedDataset(job.dataset.store, job.dataset.fingerprint, job.cache)
    return row_scorer(job, dataset) if job.model.columns else _image_scorer(job, dataset)


def _image_scorer(job: EvaluateJob, dataset: PreparedDataset) -> Scorer:
    split, classes = dataset.split("val"), job.model.classes
    places = {name: index for index, name in enumerate(classes)}
    labels = np.array([places.get(name, -1) for name in dataset.classes])[split.labels]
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
        for indices, inputs in zip(batches, ahead(make, batches), strict=True):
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
        evaluation = Evaluation(
            top1=top1.sum() / count,
            top5=top5.sum() / count,
            loss=loss.sum() / count,
            val_samples=count,
            per_class={
                name: ClassScore(samples=int(samples[index]), correct=int(top1[index]))
                for index, name in enumerate(classes)
                if samples[index]
            },
        )
        return Examination.of(evaluation, sum_arrays([answers])[0] - 1)

    return score
