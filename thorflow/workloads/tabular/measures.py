"""How the gate scores tables. A row's output is the logit of the second class."""

import math

import numpy as np

from thorflow.data.samples import Samples
from thorflow.records.metric import Metric
from thorflow.registry.gate.measure import Answers
from thorflow.registry.gate.scores import Score, auc, mean
from thorflow.workloads.classes import Accuracy, ClassMeasure, MacroF1, MacroRecall
from thorflow.workloads.workload import LOSS

AUC = Metric("auc", "AUC", largest=1)


class _OfRows(ClassMeasure):
    unit = "rows"

    def predicted(self, answers: Answers) -> np.ndarray:
        return (answers.outputs > 0).astype(int)

    def can_score(self, samples: Samples) -> bool:
        return len(np.unique(samples.labels)) == 2


class AreaUnderCurve(_OfRows):
    metric = AUC

    def score(self, answers: Answers) -> Score:
        return auc(self.truth(answers) == 1, answers.outputs)

    def guessing(self, answers: Answers) -> float:
        return 0.5


class LogLoss(_OfRows):
    metric = LOSS

    def score(self, answers: Answers) -> Score:
        return mean(np.logaddexp(0, (1 - 2 * self.truth(answers)) * answers.outputs))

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
