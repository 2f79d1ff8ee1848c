"""What workloads that give each sample one class have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from thorflow.data.samples import class_indices
from thorflow.records.evaluation import Evaluation, Group
from thorflow.records.metric import Metric
from thorflow.registry.gate.measure import Answers, Measure
from thorflow.workloads.report_parts import SHOWN_CLASSES, Table

TOP1 = Metric("top1", "Top-1", number_format=".2%", largest=1)


class ClassMeasure(Measure):
    @abstractmethod
    def predicted(self, answers: Answers) -> np.ndarray:
        """Indices into the model's classes."""

    def truth(self, answers: Answers) -> np.ndarray:
        return class_indices(answers.samples.classes, answers.model.classes)[answers.samples.labels]

    def right(self, answers: Answers) -> np.ndarray:
        return self.predicted(answers) == self.truth(answers)

    def per_class(self, answers: Answers) -> dict[str, float]:
        hits, counts = answers.samples[self.right(answers)].counts(), answers.samples.counts()
        return {name: hits[name] / count for name, count in counts.items() if count}


def class_groups(
    classes: Sequence[str], samples: Iterable[float], correct: Iterable[float]
) -> dict[str, Group]:
    return {
        name: Group(samples=int(count), metrics={"top1": hits / count})
        for name, count, hits in zip(classes, samples, correct, strict=True)
        if count
    }


def worst_classes(scores: Evaluation, unit: str) -> Table:
    ranked = sorted(scores.groups.items(), key=lambda item: (item[1].metrics["top1"], item[0]))
    rows = [
        (name, f"{group.metrics['top1']:.1%}", f"{group.samples:,}")
        for name, group in ranked[:SHOWN_CLASSES]
    ]
    return Table("Worst classes", ("Class", "Top-1", unit.title()), rows)
