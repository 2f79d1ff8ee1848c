"""What a workload tells the gate: how to score a model's outputs on any subset of samples."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from thorflow.data.samples import Samples
from thorflow.records.metric import Metric
from thorflow.records.model import ModelSpec
from thorflow.registry.gate.scores import Score


@dataclass(frozen=True)
class Answers:
    """A model's output for each of some samples."""

    model: ModelSpec
    samples: Samples
    outputs: np.ndarray
    """A number for each, or a row of numbers."""

    def about(self, classes: Collection[str]) -> "Answers":
        return replace(self, samples=self.samples.without_other_objects(classes))


class Measure(ABC):
    metric: Metric
    unit: str = "images"
    """What its samples are called."""

    @abstractmethod
    def score(self, answers: Answers) -> Score: ...

    @abstractmethod
    def guessing(self, answers: Answers) -> float:
        """What a model that ignores its input would score on these samples."""

    def objections(self, answers: Answers) -> list[str]:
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
