"""Scores one or two models on the same samples, and holds the result against the rules."""

from dataclasses import dataclass

from thorflow.data.ledger import some
from thorflow.records.record import Record
from thorflow.records.registry import Shortfall
from thorflow.registry.gate import bootstrap, noise
from thorflow.registry.gate.measure import Answers, Measure
from thorflow.registry.gate.noise import Standing
from thorflow.registry.gate.objection import Objection
from thorflow.registry.gate.scores import ROUNDING, Score
from thorflow.settings import PromotionSettings

_MOST_CLASSES_TESTED = 10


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
    gain: Score | None = None
    """By how much the candidate is better."""
    luck: float = 0.0
    """The part of the champion's score that is put down to its being the best of several."""
    per_class: dict[str, Pair] | None = None
    to_new_classes: float = 0.0
    """The score lost on what the champion gets right and the candidate gives to a new class."""

    def describe(self, measure: Measure, rival: str = "") -> str:
        """As a clause, without the data's name."""
        metric = measure.metric
        against = f" against the {self.champion.show(metric)} of {rival}" if self.champion else ""
        ours = self.candidate.show(metric)
        return f"{metric.title} is {ours}{against} on {self.samples:,} {measure.unit}"


@dataclass(frozen=True)
class Doubt:
    """Why a candidate is too close to call."""

    trial: Trial
    samples_needed: int
    in_class: str | None = None


def below_floor(
    measure: Measure, answers: Answers, trial: Trial, rules: PromotionSettings
) -> list[Objection]:
    metric = measure.metric
    score = trial.candidate
    figure = trial.describe(measure)
    if rules.floor is None:
        guessing = measure.guessing(answers)
        worst = score.low if metric.higher_is_better else score.high
        if metric.shortfall(worst, guessing) >= 0:
            problem = (
                "It is not shown to be better than guessing, which scores "
                f"{metric.show(guessing)}: {figure}."
            )
            remedy = "Train longer, add validation data, or set promotion.floor."
            return [Objection(problem, remedy)]
        return measure.classes_never_given(answers) or measure.objections(answers)
    if metric.shortfall(score.value, rules.floor) > ROUNDING:
        problem = f"It misses the floor of {metric.show(rules.floor)}: {figure}."
        return [Objection(problem, "Train longer or on more data, or change promotion.floor.")]
    return measure.classes_never_given(answers) if rules.floor else []


@dataclass(frozen=True)
class Match:
    """The candidate's and the champion's answers for the same samples."""

    measure: Measure
    candidate: Answers
    champion: Answers
    rules: PromotionSettings
    debt: Shortfall
    """What earlier champions have lost."""
    rivals: int
    """How many models the champion is the best of."""
    reused: float
    """The share of these samples on which it was chosen."""

    def hold(self, data: str, of: int) -> Trial:
        ours = self.measure.per_class(self.candidate)
        theirs = self.measure.per_class(self.champion)
        gain = bootstrap.gain(self.measure, self.candidate, self.champion)
        return Trial(
            data=data,
            samples=len(self.candidate.samples),
            left_out=of - len(self.candidate.samples),
            candidate=bootstrap.estimate(self.measure, self.candidate),
            champion=bootstrap.estimate(self.measure, self.champion),
            gain=gain,
            luck=noise.luck(gain, min(self.rivals, noise.MOST_RIVALS), self.reused),
            per_class={name: Pair(candidate=ours[name], champion=theirs[name]) for name in ours},
            to_new_classes=self.measure.lost_to_new_classes(self.candidate, self.champion),
        )

    def shortfall(self, trial: Trial) -> Shortfall:
        """Losses add up and gains pay them off, so neither the tolerance nor the allowance for
        luck is granted anew each night."""
        assert trial.gain is not None and trial.per_class is not None
        per_class = {}
        if self.rules.class_tolerance is not None:
            per_class = self.debt.per_class | {
                name: self.debt.per_class.get(name, 0) + pair.loss
                for name, pair in trial.per_class.items()
            }
        return Shortfall(
            overall=max(0, self.debt.overall - trial.gain.value - self._excused(trial)),
            per_class={name: lost for name, lost in per_class.items() if lost > ROUNDING},
            metric=self.debt.metric,
            other_metrics=self.debt.other_metrics,
        )

    def standing(self, trial: Trial, gained_elsewhere: float = 0.0) -> Standing:
        assert trial.gain is not None and trial.champion is not None
        metric = self.measure.metric
        tolerance = self.rules.tolerance * (trial.champion.value if metric.has_unit else 1)
        rules = self.rules.model_copy(update={"tolerance": tolerance})
        margin = noise.margin_of(metric, trial.champion.value, rules)
        # Luck may have covered an earlier loss. That must not count against a model that has none.
        debt = min(self.debt.overall, tolerance + trial.luck)
        gain = trial.gain.plus(trial.luck + self._excused(trial))
        rivals = noise.RIVALS_FOR_AN_ALARM if self.rivals > 1 else 1
        further = noise.luck(trial.gain, rivals, self.reused) - trial.luck
        return Standing(gain, debt, tolerance, margin + gained_elsewhere, further)

    def objection(self, trial: Trial, rival: str) -> Objection:
        """To a candidate that is worse."""
        metric = self.measure.metric
        behind = metric.show_difference(self.shortfall(trial).overall)
        remedy = "The report shows what has changed in the data and the settings."
        if trial.to_new_classes > self.rules.new_class_tolerance:
            remedy = (
                f"It loses {metric.show_difference(trial.to_new_classes)} to its new classes, more "
                "than promotion.new_class_tolerance: check that they are not old ones renamed."
            )
        return Objection(
            f"On {trial.data} it is {behind} behind the best champion so far: "
            f"{trial.describe(self.measure, rival)}.",
            remedy,
        )

    def by_class(self, trial: Trial) -> Objection | Doubt | None:
        """`promotion.class_tolerance`."""
        if (allowed := self.rules.class_tolerance) is None:
            return None
        losses = self.shortfall(trial).per_class
        beyond = [
            name for name in trial.per_class or {} if losses.get(name, 0) > allowed + ROUNDING
        ]
        beyond.sort(key=lambda name: -losses[name])
        standings = {
            name: Standing(
                bootstrap.gain_in_class(self.measure, self.candidate, self.champion, name),
                self.debt.per_class.get(name, 0),
                tolerance=allowed,
                margin=allowed,
            )
            for name in beyond[:_MOST_CLASSES_TESTED]
        }
        if lost := [f"{n} {100 * losses[n]:.1f}" for n in standings if standings[n].is_worse]:
            return Objection(
                f"On {trial.data} it loses more than the {100 * allowed:.1f} points of "
                f"promotion.class_tolerance: {some(lost)}.",
                "Check their labels, or train longer.",
            )
        if beyond:
            return Doubt(trial, standings[beyond[0]].samples_to_settle(trial.samples), beyond[0])
        return None

    def _excused(self, trial: Trial) -> float:
        """With one more class to choose from, an equally good model makes some more mistakes."""
        assert trial.gain is not None
        return min(trial.to_new_classes, self.rules.new_class_tolerance, max(0, -trial.gain.value))
