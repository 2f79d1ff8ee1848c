"""The gate's measures for two classes. A row's output is the second one's calibrated logit."""

import math

import numpy as np

from thorflow.data.samples import Samples
from thorflow.records.metric import Metric
from thorflow.registry.gate.measure import Answers, Scorer
from thorflow.registry.gate.scores import Score, auc, mean
from thorflow.workloads.classes import Accuracy, ClassMeasure, MacroF1, MacroRecall
from thorflow.workloads.workload import LOSS

AUC = Metric("auc", "AUC", largest=1)


class _OfRows(ClassMeasure):
    unit = "rows"
    samples_change = True

    def predicted(self, answers: Answers) -> np.ndarray:
        return (answers.outputs > answers.model.threshold).astype(int)

    def can_score(self, samples: Samples) -> bool:
        return len(np.unique(samples.labels)) == 2


class AreaUnderCurve(_OfRows):
    metric = AUC

    def score(self, answers: Answers) -> Score:
        return auc(self.truth(answers) == 1, answers.outputs)

    def scorer(self, answers: Answers) -> Scorer:
        positive = self.truth(answers) == 1
        levels, ranks = np.unique(answers.outputs, return_inverse=True)

        def score(weights: np.ndarray) -> float:
            ones = np.bincount(ranks, weights * positive, len(levels))
            zeros = np.bincount(ranks, weights * ~positive, len(levels))
            pairs = ones.sum() * zeros.sum()
            # A tie counts half.
            return float(ones @ (np.cumsum(zeros) - zeros / 2) / pairs) if pairs else math.nan

        return score

    def guessing(self, answers: Answers) -> float:
        return 0.5


class LogLoss(_OfRows):
    metric = LOSS

    def score(self, answers: Answers) -> Score:
        return mean(self._losses(answers))

    def scorer(self, answers: Answers) -> Scorer:
        losses = self._losses(answers)
        return lambda weights: float(np.average(losses, weights=weights))

    def _losses(self, answers: Answers) -> np.ndarray:
        return np.logaddexp(0, (1 - 2 * self.truth(answers)) * answers.outputs)

    def guessing(self, answers: Answers) -> float:
        """Of always answering with the classes' shares."""
        positive = float(self.truth(answers).mean())
        return -sum(share * math.log(share) for share in (positive, 1 - positive))


class RowAccuracy(_OfRows, Accuracy):
    pass


class RowMacroRecall(_OfRows, MacroRecall):
    pass


class RowMacroF1(_OfRows, MacroF1):
    pass
