"""How the gate scores a detector."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy

from thorflow.data.ledger import some
from thorflow.data.samples import Samples
from thorflow.records.metric import Metric
from thorflow.registry.gate.measure import Answers, Measure, Scorer
from thorflow.registry.gate.objection import Objection
from thorflow.registry.gate.scores import Score
from thorflow.workloads.detection.dataset import is_plain
from thorflow.workloads.detection.scoring import Scoring, average_precision

MAP = Metric("map", "mAP", number_format=".2%", largest=1)
MAP50 = Metric("map50", "mAP at IoU 0.5", number_format=".2%", largest=1)
_GROUPS = 10
_ENOUGH_TO_FIND_ONE = 10


@dataclass(frozen=True)
class AveragePrecision(Measure):
    metric: Metric

    def score(self, answers: Answers) -> Score:
        """Its interval is the jackknife's, which leaves out a tenth of the images at a time."""
        scoring = _scoring(answers)
        count = min(_GROUPS, len(answers.samples))
        value = self._of(scoring.precisions())
        if count < 2:
            return Score(value=value, low=0, high=1)
        groups = np.arange(len(answers.samples)) % count
        others = [self._of(scoring.precisions(groups != group)) for group in range(count)]
        spread = scipy.special.stdtrit(count - 1, 0.975) * math.sqrt((count - 1) * np.var(others))
        return Score(value=value, low=max(0, value - spread), high=min(1, value + spread))

    def scorer(self, answers: Answers) -> Scorer:
        return self._scorer(answers, range(len(answers.model.classes)))

    def class_scorer(self, answers: Answers, name: str) -> Scorer:
        return self._scorer(answers, [answers.model.classes.index(name)])

    def _scorer(self, answers: Answers, labels: Iterable[int]) -> Scorer:
        scoring = _scoring(answers)
        rankings = [scoring.ranking(label) for label in labels]
        ious = slice(1 if self.metric == MAP50 else None)

        def score(weights: np.ndarray) -> float:
            each = np.array([ranking.average_precision(weights, ious) for ranking in rankings])
            return math.nan if np.isnan(each).all() else float(np.nanmean(each))

        return score

    def guessing(self, answers: Answers) -> float:
        """Each class's median box, in every image. That does well where objects fill the photos."""
        samples = answers.samples
        objects = answers.samples.objects
        assert objects is not None
        labels = np.unique(objects.labels)
        rows = [
            (*np.median(objects.rows[objects.labels == label, :4], 0), 1, label) for label in labels
        ]
        found = np.broadcast_to(np.array(rows), (len(samples), len(rows), 6))
        return self._of(Scoring(samples, found, samples.classes).precisions())

    def objections(self, answers: Answers) -> list[Objection]:
        counts = answers.samples.counts()
        unfound = [
            n
            for n, ap in self.per_class(answers).items()
            if not ap and counts[n] >= _ENOUGH_TO_FIND_ONE
        ]
        remedy = "Add training images of what it misses, train longer, or set promotion.floor."
        return [Objection(f"It never finds {some(unfound)}.", remedy)] if unfound else []

    def can_score(self, samples: Samples) -> bool:
        return samples.objects is not None and bool(is_plain(samples.objects).any())

    def per_class(self, answers: Answers) -> dict[str, float]:
        table = _scoring(answers).precisions()
        tables = {name: table[:, :, label] for label, name in enumerate(answers.model.classes)}
        return {name: self._of(own) for name, own in tables.items() if not np.isnan(own).all()}

    def _of(self, precisions: np.ndarray) -> float:
        return average_precision(precisions[0] if self.metric == MAP50 else precisions)


def _scoring(answers: Answers) -> Scoring:
    return Scoring(answers.samples, answers.outputs, answers.model.classes)
