"""Scores a detector. Each validation image goes to exactly one rank."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset
from thorflow.data.ledger import some
from thorflow.data.loader import prefetch
from thorflow.errors import InputError
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.records.evaluation import NOTHING_SCORED, Evaluation, Group
from thorflow.training.jobs import EvaluateJob, GateEvaluation
from thorflow.training.objective import Evaluator
from thorflow.workloads.detection.canvas import Placed, place
from thorflow.workloads.detection.dataset import samples_of
from thorflow.workloads.detection.networks import Detector
from thorflow.workloads.detection.report import Details, Failure
from thorflow.workloads.detection.scoring import Scoring, metrics_of
from thorflow.workloads.drawing import SURE
from thorflow.workloads.report_parts import SHOWN_CLASSES

_WORST_IMAGES = 8


def box_evaluator(job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
    split = dataset.split("val")
    samples = samples_of(dataset, "val")
    classes = job.model.classes
    unknown = [name for name, count in samples.counts().items() if count and name not in classes]
    if unknown and not job.known_classes_only:
        raise InputError(
            f"The validation data has {len(unknown)} class(es) that the model was not trained on: "
            f"{some(unknown, 10)}. Classes are matched by their names."
        )
    detector = Detector(job.model, job.kernels, job.execution)
    (rank, ranks) = world()
    own = range(rank, len(split), ranks)
    scored = job.scored(len(split))

    def make(position: int) -> Placed:
        return place(split.image(position), detector.design, job.model.image_input)

    def score(weights: Mapping[str, np.ndarray]) -> GateEvaluation:
        detector.load(weights)
        # Zero for the other ranks' images, so that the parts add up.
        found = np.zeros((len(split), detector.design.most_detections, 6), np.float32)
        for position, placed in zip(own, prefetch(make, own), strict=True):
            found[position] = placed.on_the_image(detector.detect(placed.canvas))
            heart.beat()
        heart.expect_delay()
        (found,) = sum_arrays([found])
        if not len(scored):
            return GateEvaluation.of(NOTHING_SCORED, found)
        scoring = Scoring(samples[scored], found[scored], classes)
        return GateEvaluation.of(_evaluation(scoring, found[scored], scored), found)

    return score


def _evaluation(scoring: Scoring, found: np.ndarray, positions: np.ndarray) -> Evaluation:
    """Of the images at these positions of the split."""
    precisions = scoring.precisions()
    boxes = Counter[int]()
    missed, wrong = np.zeros((2, len(found)), int)
    for image, label, right_scores, wrong_scores, truths in scoring.mistakes():
        boxes[label] += truths
        missed[image] += truths - (right_scores >= SURE).sum()
        wrong[image] += (wrong_scores >= SURE).sum()
    worst = [
        Failure(
            position=positions[at],
            missed=missed[at],
            wrong=wrong[at],
            found=found[at, found[at, :, 4] >= SURE].tolist(),
        )
        for at in np.argsort(-missed - wrong, kind="stable")[:_WORST_IMAGES].tolist()
        if missed[at] or wrong[at]
    ]
    commonest = [label for label, _ in (+boxes).most_common(SHOWN_CLASSES)]
    curves = {
        scoring.classes[label]: precisions[0, :, label].round(3).tolist() for label in commonest
    }
    return Evaluation(
        metrics=metrics_of(precisions),
        samples=len(found),
        groups={
            scoring.classes[label]: Group(
                samples=count, metrics=metrics_of(precisions[:, :, label])
            )
            for label, count in sorted((+boxes).items())
        },
        details=Details(classes=scoring.classes, curves=curves, worst=worst).model_dump(
            mode="json"
        ),
    )
