"""Scores a classifier. Each validation image goes to exactly one rank."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset, Split
from thorflow.data.loader import prefetch
from thorflow.data.samples import Samples, class_indices
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import InputError
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.records.evaluation import NOTHING_SCORED, Evaluation
from thorflow.training.jobs import LEFT_OUT, EvaluateJob, GateEvaluation
from thorflow.workloads.calibration.fitting import (
    Calibrations,
    Fitter,
    cross_fit,
    positions_to_fit,
)
from thorflow.workloads.class_evaluation import (
    Readings,
    class_evaluation,
    read_logits,
    stored_calibrations,
)
from thorflow.workloads.classification.calibrating import image_fitter
from thorflow.workloads.classification.classifier import Classifier
from thorflow.workloads.confusion import confident_mistakes


class ImageEvaluator:
    def __init__(self, job: EvaluateJob, dataset: PreparedDataset) -> None:
        self._job = job
        self._split = dataset.split("val")
        self._classes = job.model.classes
        self._truth = _truth(job, dataset, self._split.labels)
        self._folds = job.folds(len(self._truth))
        known = np.flatnonzero(self._truth >= 0)
        self._scored = known[self._folds[known] != LEFT_OUT]
        self._groups = dataset.samples("val").groups[self._scored]
        self._fitter: Fitter | None = None
        self._to_fit = known[:0]
        if job.fitting and len(self._scored):
            labels = dataset.split("train").labels, self._truth[self._scored]
            self._fitter = image_fitter(job.fitting, self._classes, *labels)
            self._to_fit = positions_to_fit(self._scored, len(self._classes))
        self._others = np.setdiff1d(known, self._to_fit)
        self._classifier = Classifier(job.model, len(_own(known)), job.kernels, job.execution)

    def __call__(self, weights: Mapping[str, np.ndarray]) -> GateEvaluation:
        self._classifier.load(weights)
        # Zero for the other ranks' images, so that the parts add up.
        rows = np.zeros((len(Readings._fields), len(self._truth)), np.float32)

        def read(at: np.ndarray, logits: np.ndarray) -> None:
            rows[:, at] = read_logits(logits, self._truth[at], self._folds[at], calibrations)

        calibrations = stored_calibrations(self._job)
        if self._fitter:
            at = self._to_fit
            logits = self._logits_to_fit()
            heart.expect_delay()
            calibrations = cross_fit(self._fitter, logits, self._truth[at], self._folds[at])
            read(_own(at), _own(logits))
        for at, logits in self._logits(_own(self._others)):
            read(at, logits)
        rows = sum_arrays([rows])[0].astype(np.float64)
        outputs = np.where(self._truth >= 0, Readings(*rows).label, -1)
        if not len(self._scored):
            return GateEvaluation.of(NOTHING_SCORED, outputs)
        return GateEvaluation.of(self._evaluation(rows, calibrations), outputs)

    def _logits(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return _logits_by_batch(self._classifier, self._job, self._split, positions)

    def _logits_to_fit(self) -> np.ndarray:
        """Every rank gets them all."""
        shared = np.zeros((len(self._to_fit), len(self._classes)), np.float32)
        for at, logits in self._logits(_own(self._to_fit)):
            shared[np.searchsorted(self._to_fit, at)] = logits
        return sum_arrays([shared])[0]

    def _evaluation(self, rows: np.ndarray, calibrations: Calibrations) -> Evaluation:
        readings = Readings(*rows[:, self._scored])
        truth = self._truth[self._scored]
        fitted = calibrations if self._fitter else None
        scores = class_evaluation(self._classes, truth, self._groups, readings, fitted)
        mistakes = confident_mistakes(
            self._classes, self._scored, truth, readings.label.astype(int), readings.log_probability
        )
        metrics = scores.metrics | {"top5": float(readings.in_top5.mean())}
        return scores.model_copy(update={"metrics": metrics, "mistakes": tuple(mistakes)})


class OutputEvaluator:
    """For a model with so few outputs that `judge` can be given all images' at once."""

    def __init__(
        self,
        job: EvaluateJob,
        dataset: PreparedDataset,
        judge: Callable[[EvaluateJob, Samples, np.ndarray], GateEvaluation],
    ) -> None:
        self._job = job
        self._split = dataset.split("val")
        self._samples = dataset.samples("val")
        self._judge = judge
        self._positions = _own(np.arange(len(self._samples)))
        self._classifier = Classifier(job.model, len(self._positions), job.kernels, job.execution)
        if not job.known_classes_only:
            _truth(job, dataset, np.arange(len(dataset.classes)))

    def __call__(self, weights: Mapping[str, np.ndarray]) -> GateEvaluation:
        classifier = self._classifier.load(weights)
        outputs = np.zeros((len(self._samples), len(self._job.model.classes)), np.float32)
        for at, logits in _logits_by_batch(classifier, self._job, self._split, self._positions):
            outputs[at] = logits
        heart.expect_delay()
        return self._judge(self._job, self._samples, sum_arrays([outputs])[0])


def _logits_by_batch(
    classifier: Classifier, job: EvaluateJob, split: Split, positions: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    def make(batch: np.ndarray) -> np.ndarray:
        return evaluation_batch(map(split.image, batch.tolist()), job.model.image_input)

    size = classifier.batch_size
    batches = [positions[start : start + size] for start in range(0, len(positions), size)]
    for batch, inputs in zip(batches, prefetch(make, batches), strict=True):
        yield batch, classifier.logits(inputs)
        heart.beat()


def _own(array: np.ndarray) -> np.ndarray:
    rank, ranks = world()
    return np.array_split(array, ranks)[rank]


def _truth(job: EvaluateJob, dataset: PreparedDataset, labels: np.ndarray) -> np.ndarray:
    """Indices into the model's classes, and -1 for one that it lacks."""
    truth = class_indices(dataset.classes, job.model.classes)[labels]
    if (truth < 0).any() and not job.known_classes_only:
        unknown = [dataset.classes[label] for label in np.unique(labels[truth < 0])]
        raise InputError(
            f"The validation data has {len(unknown)} class(es) that the model was not trained on: "
            f"{', '.join(unknown[:10])}. Classes are matched by the names of their folders."
        )
    return truth
