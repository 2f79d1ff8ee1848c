"""Scores one or two models on the same samples, and holds the result against the rules."""

from collections.abc import Sequence

from thorflow.data.listing import some
from thorflow.data.samples import Samples
from thorflow.records.metric import Metric
from thorflow.records.record import Record
from thorflow.records.registry import Shortfall
from thorflow.registry.gate.measure import Answers, Measure
from thorflow.registry.gate.scores import Score
from thorflow.settings import PromotionSettings

_ROUNDING = 1e-9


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
    """The score lost on what the champion gets right and the candidate gives to a new class."""


def hold_trial(
    measure: Measure, data: str, candidate: Answers, champion: Answers, of: int
) -> Trial:
    ours, theirs = measure.per_class(candidate), measure.per_class(champion)
    return Trial(
        data=data,
        samples=len(candidate.samples),
        left_out=of - len(candidate.samples),
        candidate=measure.score(candidate),
        champion=measure.score(champion),
        per_class={name: Pair(candidate=ours[name], champion=theirs[name]) for name in ours},
        to_new_classes=measure.lost_to_new_classes(candidate, champion),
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
    if covered < max(min(2, len(classes)), rules.min_class_coverage * len(classes) - _ROUNDING):
        return (
            f"covers {covered:,} of {len(classes):,} classes, too few for "
            f"promotion.min_class_coverage. It has none of {some(absent)}"
        )
    return None


def below_floor(measure: Measure, answers: Answers, rules: PromotionSettings) -> list[str]:
    metric, score, guessing = measure.metric, measure.score(answers), measure.guessing(answers)
    if rules.floor is not None and metric.shortfall(score.value, rules.floor) > _ROUNDING:
        return [
            f"It misses the floor of {metric.show(rules.floor)}. Train longer or on more data, "
            "or change promotion.floor."
        ]
    worst = score.low if metric.higher_is_better else score.high
    if rules.floor is None and metric.shortfall(worst, guessing) >= 0:
        return [
            f"It is not shown to be better than guessing, which scores {metric.show(guessing)}. "
            "Train longer, add validation data, or set promotion.floor."
        ]
    return measure.objections(answers) if rules.floor is None else []


def add_losses(
    metric: Metric, before: Shortfall, trial: Trial, rules: PromotionSettings
) -> Shortfall:
    """Losses add up and gains pay them off, so the tolerance is not granted anew each night."""
    assert trial.champion is not None and trial.per_class is not None
    loss = metric.shortfall(trial.candidate.value, trial.champion.value)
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
        metric=before.metric,
        other_metrics=before.other_metrics,
    )


def beyond_tolerance(
    metric: Metric, shortfall: Shortfall, trial: Trial, rules: PromotionSettings
) -> list[str]:
    if shortfall.overall > rules.tolerance + _ROUNDING:
        remedy = "The report shows what has changed: check the labels, or train longer."
        if trial.to_new_classes > rules.new_class_tolerance:
            remedy = (
                f"It loses {metric.show_difference(trial.to_new_classes)} to its new classes, more "
                "than promotion.new_class_tolerance: check that those are not old ones by another "
                "name."
            )
        return [
            f"On {trial.data} it is {metric.show_difference(shortfall.overall)} behind the best "
            f"champion so far, and promotion.tolerance allows "
            f"{metric.show_difference(rules.tolerance)}. {remedy}"
        ]
    allowed = rules.class_tolerance or 0
    worst = sorted(shortfall.per_class.items(), key=lambda item: -item[1])
    if lost := [f"{name} {100 * loss:.1f}" for name, loss in worst if loss > allowed + _ROUNDING]:
        return [
            f"On {trial.data} it loses more than the {100 * allowed:.1f} points of "
            f"promotion.class_tolerance: {some(lost)}. Check their labels, or train longer."
        ]
    return []
