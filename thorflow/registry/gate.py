"""Whether a candidate's scores are good enough for a champion. It reads and writes nothing."""

from collections.abc import Iterable

from thorflow.distributed.jobs import Evaluation
from thorflow.registry.aliases import Shortfall
from thorflow.settings import PromotionSettings, Section

_ROUNDING = 1e-9
_NAMED_CLASSES = 5


class Pair(Section):
    candidate: float
    champion: float

    @property
    def loss(self) -> float:
        return self.champion - self.candidate


class Comparison(Section):
    """Top-1 on the validation images of the classes that both models know, or AUC."""

    overall: Pair
    per_class: dict[str, Pair]


def below_floor(scores: Evaluation, rules: PromotionSettings) -> str | None:
    if scores.auc is not None:
        if rules.floor is None and scores.auc <= 0.5 + _ROUNDING:
            return f"Its AUC, {scores.auc:.4f}, is no better than guessing."
        if scores.auc < (rules.floor or 0) - _ROUNDING:
            return f"Its AUC, {scores.auc:.4f}, is below the floor of {rules.floor:.4f}."
    elif rules.floor is not None:
        if scores.top1 < rules.floor - _ROUNDING:
            return f"Its top-1, {scores.top1:.2%}, is below the floor of {rules.floor:.2%}."
    elif len(scores.per_class) > 1:
        guessing = max(score.samples for score in scores.per_class.values()) / scores.val_samples
        if scores.top1 <= guessing + _ROUNDING:
            return (
                f"Its top-1, {scores.top1:.2%}, is no better than the {guessing:.2%} of always "
                "naming the commonest class. promotion.floor sets another floor."
            )
    return None


def compare(candidate: Evaluation, champion: Evaluation) -> Comparison:
    def pair(names: Iterable[str]) -> Pair:
        ours, theirs = (
            sum(side.per_class[name].correct for name in names)
            / sum(side.per_class[name].samples for name in names)
            for side in (candidate, champion)
        )
        return Pair(candidate=ours, champion=theirs)

    shared = [name for name in candidate.per_class if name in champion.per_class]
    overall = pair(shared)
    if candidate.auc is not None and champion.auc is not None:
        overall = Pair(candidate=candidate.auc, champion=champion.auc)
    return Comparison(overall=overall, per_class={name: pair([name]) for name in shared})


def add_losses(before: Shortfall, comparison: Comparison, rules: PromotionSettings) -> Shortfall:
    """Losses add up and gains pay them off, so the tolerance is not granted anew each night."""
    per_class = {}
    if rules.class_tolerance is not None:
        per_class = before.per_class | {
            name: before.per_class.get(name, 0) + pair.loss
            for name, pair in comparison.per_class.items()
        }
    return Shortfall(
        overall=max(0, before.overall + comparison.overall.loss),
        per_class={name: loss for name, loss in per_class.items() if loss > _ROUNDING},
    )


def beyond_tolerance(shortfall: Shortfall, rules: PromotionSettings) -> str | None:
    if shortfall.overall > rules.tolerance + _ROUNDING:
        return (
            f"That is {100 * shortfall.overall:.2f} points below the best champion so far, "
            f"and promotion.tolerance allows {100 * rules.tolerance:.2f}."
        )
    allowed = rules.class_tolerance or 0
    worst = sorted(shortfall.per_class.items(), key=lambda item: -item[1])[:_NAMED_CLASSES]
    if lost := [f"{name} {100 * loss:.1f}" for name, loss in worst if loss > allowed + _ROUNDING]:
        return (
            f"It loses more than the {100 * allowed:.1f} points of promotion.class_tolerance: "
            f"{', '.join(lost)}."
        )
    return None
