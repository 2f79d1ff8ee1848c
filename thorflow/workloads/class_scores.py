"""The metrics of a model that names one class for each sample.

`truth` and `predicted` are indices into its classes. A macro metric is the mean over the classes
that occur in `truth`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thorflow.records.evaluation import Group
from thorflow.registry.gate.scores import Score, mean_of, share


class Tally(NamedTuple):
    """Counts for each class."""

    samples: np.ndarray
    named: np.ndarray
    """How often it was the answer, rightly or not."""
    hits: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray) -> "Tally":
        classes = max(truth.max(), predicted.max()) + 1
        counted = (truth, predicted, truth[truth == predicted])
        return cls(*(np.bincount(each, minlength=classes) for each in counted))

    def present(self) -> list[tuple[int, int, int]]:
        """The three counts of each class that has samples."""
        return [row for row in zip(*(each.tolist() for each in self), strict=True) if row[0]]

    def f1(self) -> np.ndarray:
        return 2 * self.hits / np.maximum(self.samples + self.named, 1)


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> Score:
    return share(float((truth == predicted).mean()), len(truth))


def macro_recall(truth: np.ndarray, predicted: np.ndarray) -> Score:
    counts = Tally.of(truth, predicted).present()
    return mean_of([share(hits / samples, samples) for samples, _, hits in counts])


def macro_f1(truth: np.ndarray, predicted: np.ndarray) -> Score:
    tally = Tally.of(truth, predicted)
    each = [f1_score(*counts) for counts in tally.present()]
    return mean_of(each, _f1_variance_ratio(tally, truth, predicted))


def class_metrics(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    scorers = {"top1": accuracy, "macro_recall": macro_recall, "macro_f1": macro_f1}
    return {name: score(truth, predicted).value for name, score in scorers.items()}


def class_groups(
    classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray
) -> dict[str, Group]:
    """A class's top-1 is its recall. One that was never the answer has no precision."""
    tally = Tally.of(truth, predicted)
    groups = {}
    for index, (samples, named, hits, f1) in enumerate(zip(*tally, tally.f1(), strict=True)):
        if samples:
            metrics = {"top1": hits / samples, "f1": f1}
            if named:
                metrics["precision"] = hits / named
            groups[classes[index]] = Group(samples=int(samples), metrics=metrics)
    return groups


def f1_score(samples: int, named: int, hits: int) -> Score:
    """F1 is 2J / (1 + J), and J, the hits among all that concern the class, is a plain share."""
    concerned = samples + named - hits
    jaccard = share(hits / concerned, concerned)
    return Score(**{name: 2 * value / (1 + value) for name, value in jaccard})


def _f1_variance_ratio(tally: Tally, truth: np.ndarray, predicted: np.ndarray) -> float:
    """A mistake lowers two classes' F1, so their sum varies up to twice as much as independent
    ones would. This is that factor, by the delta method."""
    f1 = tally.f1()
    size = np.maximum(tally.samples + tally.named, 1)
    cost = f1 / size
    gain = 2 * (1 - f1) / size
    wrong = truth != predicted
    missed = cost[truth[wrong]]
    misnamed = cost[predicted[wrong]]
    independent = (tally.hits * gain**2).sum() + (missed**2 + misnamed**2).sum()
    return float(1 + 2 * (missed * misnamed).sum() / independent) if independent else 2.0
