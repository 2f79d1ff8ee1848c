"""What a workload tells the gate: how to score a model's outputs on any subset of samples."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from thorflow.data.samples import Samples
from thorflow.records.metric import Metric
from thorflow.records.model import ModelSpec
from thorflow.registry.gate.objection import Objection
from thorflow.registry.gate.scores import Score

Scorer = Callable[[np.ndarray], float]
"""A score, given how many times each sample counts. NaN if those can't be scored."""


@dataclass(frozen=True)
class Answers:
    """A model's output for each of some samples."""

    model: ModelSpec
    samples: Samples
    outputs: np.ndarray
    """A number for each, or a row of numbers."""

    def __getitem__(self, chosen: np.ndarray) -> "Answers":
        return Answers(self.model, self.samples[chosen], self.outputs[chosen])

    def about(self, classes: Collection[str]) -> "Answers":
        return replace(self, samples=self.samples.without_other_objects(classes))


class Measure(ABC):
    metric: Metric
    unit: str = "images"
    """What its samples are called."""
    samples_change: bool = False
    """Whether one sample may have other values each night, as a customer's row does."""

    def __init__(self, unit: str | None = None) -> None:
        if unit:
            self.unit = unit
            self.samples_change = unit == "rows"

    @abstractmethod
    def score(self, answers: Answers) -> Score:
        """Its interval may take the samples as independent. The gate widens it for groups."""

    @abstractmethod
    def guessing(self, answers: Answers) -> float:
        """What a model that ignores its input would score on these samples."""

    def scorer(self, answers: Answers) -> Scorer:
        """The bootstrap calls it up to 1,000 times. Override it if `score` is too slow for that."""

        def score(weights: np.ndarray) -> float:
            drawn = _drawn(answers, weights)
            return self.score(drawn).value if self.can_score(drawn.samples) else math.nan

        return score

    def class_scorer(self, answers: Answers, name: str) -> Scorer:
        """The same for `per_class`."""
        return lambda weights: self.per_class(_drawn(answers, weights)).get(name, math.nan)

    def classes_never_given(self, answers: Answers) -> list[Objection]:
        """Only a `promotion.floor` of 0 waives these."""
        return []

    def objections(self, answers: Answers) -> list[Objection]:
        """Further ways in which it is worse than guessing. `promotion.floor` replaces them too."""
        return []

    def can_score(self, samples: Samples) -> bool:
        return len(samples) > 0

    def per_class(self, answers: Answers) -> dict[str, float]:
        """The share of each class that is right, for `promotion.class_tolerance`."""
        return {}

    def lost_to_new_classes(self, candidate: Answers, champion: Answers) -> float:
        """The part of the score that the candidate loses only by having more classes."""
        return 0.0


def _drawn(answers: Answers, weights: np.ndarray) -> Answers:
    return answers[np.repeat(np.arange(len(weights)), weights)]
