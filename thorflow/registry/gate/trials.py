"""Scores one or two models on the same samples, and holds the result against the rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thorflow.data.listing import some
from thorflow.data.samples import Samples, class_indices
from thorflow.records.model import ModelSpec
from thorflow.records.record import Record
from thorflow.records.registry import Shortfall
from thorflow.registry.gate.scores import Score, auc, share
from thorflow.settings import PromotionSettings

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Answers:
    """A model's outputs for some samples."""

    model: ModelSpec
    samples: Samples
    outputs: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Answers":
        return Answers(self.model, self.samples[chosen], self.outputs[chosen])

    def predicted(self) -> np.ndarray:
        """Indices into the model's classes."""
        return (self.outputs > 0 if self.model.columns else self.outputs).astype(int)

    def truth(self) -> np.ndarray:
        return class_indices(self.samples.classes, self.model.classes)[self.samples.labels]

    def right(self) -> np.ndarray:
        return self.predicted() == self.truth()

    def score(self) -> Score:
        if self.model.columns:
            return auc(self.truth() == 1, self.outputs)
        return share(float(self.right().mean()), len(self.samples))

    def guessing(self) -> float:
        return (
            0.5 if self.model.columns else max(self.samples.counts().values()) / len(self.samples)
        )

    def per_class(self) -> dict[str, float]:
        hits = self.samples[self.right()].counts()
        return {name: hits[name] / count for name, count in self.samples.counts().items() if count}


class Pair(Record):
    candidate: float
    champion: float

    @property
    def loss(self) -> float:
        return self.champion - self.candidate


class Trial(Record):
    data: str
    """What the samples are, as a sentence would name them."""
    samples: int
    left_out: int
    candidate: Score
    champion: Score | None = None
    per_class: dict[str, Pair] | None = None
    to_new_classes: float = 0.0
    """The share that the champion gets right and the candidate gives to a class that is new."""


def hold_trial(data: str, candidate: Answers, champion: Answers, of: int) -> Trial:
    ours, theirs = candidate.per_class(), champion.per_class()
    is_new = class_indices(candidate.model.classes, champion.model.classes) < 0
    return Trial(
        data=data,
        samples=len(candidate.samples),
        left_out=of - len(candidate.samples),
        candidate=candidate.score(),
        champion=champion.score(),
        per_class={name: Pair(candidate=ours[name], champion=theirs[name]) for name in ours},
        to_new_classes=float((is_new[candidate.predicted()] & champion.right()).mean()),
    )


def lack_of_evidence(
    samples: Samples, classes: Sequence[str], rules: PromotionSettings, unit: str
) -> str | None:
    """What is wrong, as the end of a sentence that begins with the data's name."""
    if len(samples) < rules.min_samples:
        return (
            f"has {len(samples):,} usable {unit}, and promotion.min_samples asks for "
            f"{rules.min_samples:,}"
        )
    counts = samples.counts()
    absent = [name for name in classes if not counts.get(name)]
    covered = len(classes) - len(absent)
    if covered < max(2, rules.min_class_coverage * len(classes) - _ROUNDING):
        return (
            f"covers {covered:,} of {len(classes):,} classes, too few for "
            f"promotion.min_class_coverage. It has none of {some(absent)}"
        )
    return None


def below_floor(answers: Answers, rules: PromotionSettings) -> list[str]:
    score, guessing = answers.score(), answers.guessing()
    metric = "AUC" if answers.model.columns else "top-1"
    if rules.floor is not None and score.value < rules.floor - _ROUNDING:
        return [
            f"Its {metric}, {score}, is below the floor of {rules.floor:.2%}. Train longer or on "
            "more data, or lower promotion.floor."
        ]
    if rules.floor is None and score.low <= guessing:
        return [
            f"Its {metric}, {score}, is not shown to be better than the {guessing:.2%} of "
            "guessing. Train longer, add validation data, or set promotion.floor."
        ]
    return []


def add_losses(before: Shortfall, trial: Trial, rules: PromotionSettings) -> Shortfall:
    """Losses add up and gains pay them off, so the tolerance is not granted anew each night."""
    assert trial.champion is not None and trial.per_class is not None
    loss = trial.champion.value - trial.candidate.value
    # With one more class to choose from, an equally good model makes some more mistakes.
    excused = min(trial.to_new_classes, rules.new_class_tolerance, max(0, loss))
    per_class = {}
    if rules.class_tolerance is not None:
        per_class = before.per_class | {
            name: before.per_class.get(name, 0) + pair.loss
            for name, pair in trial.per_class.items()
        }
    return Shortfall(
        overall=max(0, before.overall + loss - excused),
        per_class={name: lost for name, lost in per_class.items() if lost > _ROUNDING},
    )


def beyond_tolerance(shortfall: Shortfall, trial: Trial, rules: PromotionSettings) -> list[str]:
    if shortfall.overall > rules.tolerance + _ROUNDING:
        remedy = "The report shows which classes lost: check their labels, or train longer."
        if trial.to_new_classes > rules.new_class_tolerance:
            remedy = (
                f"It gives {trial.to_new_classes:.1%} of them to its new classes, more than "
                "promotion.new_class_tolerance: check that those are not old ones by another name."
            )
        return [
            f"On {trial.data} it is {100 * shortfall.overall:.2f} points below the best champion "
            f"so far, and promotion.tolerance allows {100 * rules.tolerance:.2f}. {remedy}"
        ]
    allowed = rules.class_tolerance or 0
    worst = sorted(shortfall.per_class.items(), key=lambda item: -item[1])
    if lost := [f"{name} {100 * loss:.1f}" for name, loss in worst if loss > allowed + _ROUNDING]:
        return [
            f"On {trial.data} it loses more than the {100 * allowed:.1f} points of "
            f"promotion.class_tolerance: {some(lost)}. Check their labels, or train longer."
        ]
    return []
