"""How the gate scores workloads that give each sample one class."""

import math
from abc import abstractmethod

import numpy as np

from thorflow.data.ledger import some
from thorflow.data.samples import class_indices
from thorflow.records.metric import Metric
from thorflow.registry.gate.measure import Answers, Measure, Scorer
from thorflow.registry.gate.objection import Objection
from thorflow.registry.gate.scores import Score
from thorflow.workloads.class_scores import Tally, accuracy, macro_f1, macro_recall

TOP1 = Metric("top1", "Top-1", number_format=".2%", largest=1, is_binomial=True)
MACRO_RECALL = Metric("macro_recall", "Macro recall", number_format=".2%", largest=1)
MACRO_F1 = Metric("macro_f1", "Macro F1", number_format=".2%", largest=1)
ECE = Metric("ece", "Calibration error", higher_is_better=False, number_format=".3f", largest=1)
_SIGNIFICANCE = 0.05


class ClassMeasure(Measure):
    def predicted(self, answers: Answers) -> np.ndarray:
        """Indices into the model's classes. By default, they are its outputs."""
        return answers.outputs.astype(int)

    def truth(self, answers: Answers) -> np.ndarray:
        return class_indices(answers.samples.classes, answers.model.classes)[answers.samples.labels]

    def right(self, answers: Answers) -> np.ndarray:
        return self.predicted(answers) == self.truth(answers)

    def per_class(self, answers: Answers) -> dict[str, float]:
        hits = answers.samples[self.right(answers)].counts()
        counts = answers.samples.counts()
        return {name: hits[name] / count for name, count in counts.items() if count}

    def class_scorer(self, answers: Answers, name: str) -> Scorer:
        members = answers.samples.of_classes([name])
        right = self.right(answers)[members]

        def recall(weights: np.ndarray) -> float:
            counted = weights[members]
            return float(counted @ right / counted.sum()) if counted.any() else math.nan

        return recall

    def classes_never_given(self, answers: Answers) -> list[Objection]:
        samples = answers.samples
        given = {answers.model.classes[index] for index in np.unique(self.predicted(answers))}
        # With this many, a model that gives each class half as often as it occurs leaves one out
        # by chance only once in ten times: 5 of two classes, 9 of ten, and 19 of a thousand.
        enough = 2 * math.log(10 * max(1, len(samples.classes) - 1))
        missing = [
            f"{name} ({count:,} {self.unit})"
            for name, count in samples.counts().items()
            if name not in given
            and len(np.unique(samples.groups[samples.of_classes([name])])) >= enough
        ]
        if not missing:
            return []
        return [
            Objection(
                f"It never gives a class that the validation data shows: {some(missing)}.",
                f"Train longer, or add training {self.unit} of it.",
            )
        ]


class _OfNamedClasses(ClassMeasure):
    """It goes only by which class the model names."""

    @abstractmethod
    def _score(self, truth: np.ndarray, predicted: np.ndarray) -> Score: ...

    @abstractmethod
    def _value(self, tally: Tally) -> float: ...

    def score(self, answers: Answers) -> Score:
        return self._score(self.truth(answers), self.predicted(answers))

    def scorer(self, answers: Answers) -> Scorer:
        truth = self.truth(answers)
        predicted = self.predicted(answers)
        right = truth == predicted
        classes = len(answers.model.classes)

        def score(weights: np.ndarray) -> float:
            samples = np.bincount(truth, weights, classes)
            named = np.bincount(predicted, weights, classes)
            hits = np.bincount(truth, weights * right, classes)
            return self._value(Tally(samples, named, hits))

        return score

    def lost_to_new_classes(self, candidate: Answers, champion: Answers) -> float:
        truth = self.truth(candidate)
        predicted = self.predicted(candidate)
        is_new = class_indices(candidate.model.classes, champion.model.classes) < 0
        forgiven = np.where(is_new[predicted] & self.right(champion), truth, predicted)
        return self._score(truth, forgiven).value - self._score(truth, predicted).value


class Accuracy(_OfNamedClasses):
    metric = TOP1

    def _score(self, truth: np.ndarray, predicted: np.ndarray) -> Score:
        return accuracy(truth, predicted)

    def _value(self, tally: Tally) -> float:
        return float(tally.hits.sum() / tally.samples.sum())

    def guessing(self, answers: Answers) -> float:
        return max(answers.samples.counts().values()) / len(answers.samples)


class _MacroMeasure(_OfNamedClasses):
    def guessing(self, answers: Answers) -> float:
        """Any guess has this macro recall. The best macro F1 is the same, and comes of naming each
        class as often as it occurs."""
        return 1 / len(np.unique(answers.samples.labels))

    def objections(self, answers: Answers) -> list[Objection]:
        """A class that is never found, though a guess would almost surely have found it."""
        counts = answers.samples.counts()
        miss = 1 - self.guessing(answers)
        unfound = [
            f"{name} (0 of {counts[name]:,})"
            for name, recall in self.per_class(answers).items()
            if recall == 0 and miss ** counts[name] < _SIGNIFICANCE
        ]
        if not unfound:
            return []
        remedy = (
            f"Add training {self.unit} of what it misses, train longer, or set promotion.floor."
        )
        return [Objection(f"It never finds {some(unfound)}.", remedy)]


class MacroRecall(_MacroMeasure):
    metric = MACRO_RECALL

    def _score(self, truth: np.ndarray, predicted: np.ndarray) -> Score:
        return macro_recall(truth, predicted)

    def _value(self, tally: Tally) -> float:
        present = tally.samples > 0
        return float(np.mean(tally.hits[present] / tally.samples[present]))


class MacroF1(_MacroMeasure):
    metric = MACRO_F1

    def _score(self, truth: np.ndarray, predicted: np.ndarray) -> Score:
        return macro_f1(truth, predicted)

    def _value(self, tally: Tally) -> float:
        return float(tally.f1()[tally.samples > 0].mean())
