"""The training images' labels of each kind: their loss in NumPy, and how they are worded."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, log_softmax, softmax

from thorflow.data.samples import Samples
from thorflow.settings import Settings
from thorflow.workloads.amounts import BEND, Scale
from thorflow.workloads.classification.balance import emphasis

_FAIR_SCORE = 0.85
_FAIR_SHARE_OF_GUESSING = 0.3


class Labels(ABC):
    """`at` has the position of each row of `logits`."""

    targets: np.ndarray
    """As a batch holds them."""
    outputs: int
    score_title: str
    higher_is_better = True

    @abstractmethod
    def losses(self, logits: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Training's own, for each sample, and their gradients."""

    def fair_losses(self, logits: np.ndarray, at: np.ndarray) -> np.ndarray:
        """What models are compared by."""
        return self.losses(logits, at)[0]

    @abstractmethod
    def score(self, logits: np.ndarray, at: np.ndarray) -> float: ...

    def is_poor(self, score: float) -> bool:
        """For frozen features. Then they miss what the labels hang on, such as a small detail."""
        return score < _FAIR_SCORE

    @abstractmethod
    def doubts(self, logits: np.ndarray) -> np.ndarray:
        """For all samples, from 0 to 1. Above a half, the label is probably wrong."""

    @abstractmethod
    def given(self) -> list[str]: ...

    @abstractmethod
    def likely(self, logits: np.ndarray) -> list[str]: ...


class ClassLabels(Labels):
    def __init__(self, settings: Settings, samples: Samples) -> None:
        self._classes = np.array(samples.classes, object)
        self.targets = samples.labels
        self.outputs = count = len(samples.classes)
        balance = emphasis(settings, samples.classes, samples.labels)
        self._weights = (balance.weights if balance else np.ones(count)).astype(np.float32)
        self._offsets = (balance.offsets if balance else np.zeros(count)).astype(np.float32)
        self._smoothing = settings.train.label_smoothing
        self._by_class = settings.promotion.metric in ("macro_recall", "macro_f1")
        self.score_title = "Macro recall" if self._by_class else "Top-1"

    def losses(self, logits: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth = self.targets[at]
        prior = softmax(self._offsets)
        targets = (self._smoothing / (1 - prior[truth]))[:, None] * prior
        targets[np.arange(len(at)), truth] = 1 - self._smoothing
        scores = log_softmax(logits + self._offsets, axis=1)
        weights = self._weights[truth]
        return -weights * (targets * scores).sum(1), weights[:, None] * (np.exp(scores) - targets)

    def fair_losses(self, logits: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Without smoothing and at the best temperature, since a calibration will follow."""
        truth = np.arange(len(at)), self.targets[at]
        weights = self._shares(at) * len(at)
        scaled = (scale * logits for scale in np.geomspace(0.5, 8, 13))
        return min((-weights * log_softmax(each, axis=1)[truth] for each in scaled), key=np.sum)

    def score(self, logits: np.ndarray, at: np.ndarray) -> float:
        return float(self._shares(at) @ (logits.argmax(1) == self.targets[at]))

    def doubts(self, logits: np.ndarray) -> np.ndarray:
        """The likeliest other class's share of its own and the given one's probability."""
        scores = logits + self._offsets
        truth = np.arange(len(scores)), self.targets
        own = scores[truth]
        scores[truth] = -np.inf
        return expit(scores.max(1) - own)

    def given(self) -> list[str]:
        return self._classes[self.targets].tolist()

    def likely(self, logits: np.ndarray) -> list[str]:
        return self._classes[(logits + self._offsets).argmax(1)].tolist()

    def _shares(self, at: np.ndarray) -> np.ndarray:
        truth = self.targets[at]
        weights = 1 / np.bincount(truth)[truth] if self._by_class else np.ones(len(at))
        return weights / weights.sum()


class SeveralLabels(Labels):
    score_title = "Macro F1"

    def __init__(self, samples: Samples) -> None:
        self._classes = np.array(samples.classes, object)
        self.targets = samples.flags().astype(np.float32)
        self.outputs = len(samples.classes)

    def losses(self, logits: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth = self.targets[at]
        return (np.logaddexp(0, logits) - truth * logits).sum(1), expit(logits) - truth

    def score(self, logits: np.ndarray, at: np.ndarray) -> float:
        truth = self.targets[at]
        named = logits > 0
        f1 = 2 * (truth * named).sum(0) / (truth + named).sum(0).clip(1)
        return float(f1[truth.any(0)].mean()) if truth.any() else 0.0

    def doubts(self, logits: np.ndarray) -> np.ndarray:
        return np.abs(expit(logits) - self.targets).max(1)

    def given(self) -> list[str]:
        return self.likely(self.targets)

    def likely(self, logits: np.ndarray) -> list[str]:
        return ["; ".join(self._classes[row > 0]) or "no class" for row in logits]


class NumberLabels(Labels):
    outputs = 1
    score_title = "Mean absolute error"
    higher_is_better = False

    def __init__(self, samples: Samples) -> None:
        assert samples.targets is not None
        self._values = samples.targets
        self.scale = Scale.of(samples.targets, may_take_logarithm=False)
        self.targets = self.scale.standard(samples.targets)[:, None]

    def losses(self, logits: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = logits - self.targets[at]
        smooth = np.hypot(errors, BEND)
        return smooth[:, 0] - BEND, errors / smooth

    def score(self, logits: np.ndarray, at: np.ndarray) -> float:
        return float(np.abs(logits - self.targets[at]).mean() * self.scale.spread)

    def is_poor(self, score: float) -> bool:
        guessing = np.abs(self._values - np.median(self._values)).mean()
        return bool(score > _FAIR_SHARE_OF_GUESSING * guessing)

    def doubts(self, logits: np.ndarray) -> np.ndarray:
        """A half at five times the median error."""
        errors = np.abs(logits - self.targets)[:, 0]
        return errors / (errors + 5 * np.median(errors) + 1e-12)

    def given(self) -> list[str]:
        return [f"{value:.6g}" for value in self._values]

    def likely(self, logits: np.ndarray) -> list[str]:
        return [f"{value:.4g}" for value in logits[:, 0] * self.scale.spread + self.scale.centre]
