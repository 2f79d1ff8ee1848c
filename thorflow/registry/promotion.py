"""The ways in which `champion` moves: through the gate, or by a person's hand."""

from collections.abc import Callable

from thorflow.distributed.jobs import Evaluation, ModelRef
from thorflow.errors import CorruptError, InputError
from thorflow.registry import gate
from thorflow.registry.aliases import History, Move, Shortfall
from thorflow.registry.versions import ModelVersion, Registry
from thorflow.settings import PromotionSettings, Section

Scorer = Callable[[ModelRef], Evaluation]
"""A model's scores on the candidate's validation images, of the classes that the model knows."""


class Verdict(Section):
    promoted: bool
    reason: str
    champion: int | None = None
    """The version that the candidate was compared with."""
    comparison: gate.Comparison | None = None
    shortfall: Shortfall = Shortfall()


def offer(
    registry: Registry, candidate: ModelVersion, rules: PromotionSettings, score: Scorer
) -> Verdict:
    """Make the candidate champion if it passes the gate."""
    while True:
        seen = registry.champion.history()
        if seen.last.version == candidate.number:
            return Verdict(promoted=True, reason=seen.last.reason)
        verdict = _judge(registry, seen, candidate, rules, score)
        move = Move(version=candidate.number, reason=verdict.reason, shortfall=verdict.shortfall)
        # If another publisher moved the alias meanwhile, theirs is the champion to match.
        if not verdict.promoted or registry.champion.append(seen, move):
            return verdict


def promote(registry: Registry, number: int, by: str) -> Move:
    """Past the gate. It lifts a hold, and later losses count from this version."""
    move = Move(version=number, reason="Promoted by hand.", by=by)
    return _move_by_hand(registry, lambda _: move)


def roll_back(registry: Registry, number: int | None, by: str) -> Move:
    """To the champion before this one, or to `number`, and hold the alias there."""

    def decide(seen: History) -> Move:
        if (target := number or seen.previous()) is None:
            raise InputError(f"{registry.name} has no earlier champion to roll back to.")
        reason = f"Rolled back from version {seen.last.version}."
        return Move(version=target, action="rollback", reason=reason, by=by, held=True)

    return _move_by_hand(registry, decide)


def lift_hold(registry: Registry, by: str) -> Move:
    def decide(seen: History) -> Move:
        if not seen.last.held:
            raise InputError(f"No rollback holds the champion of {registry.name}.")
        return Move(version=seen.last.version, action="lift", reason="The hold was lifted.", by=by)

    return _move_by_hand(registry, decide)


def _move_by_hand(registry: Registry, decide: Callable[[History], Move]) -> Move:
    while True:
        seen = registry.champion.history()
        move = decide(seen)
        if move.version in seen.pruned:
            raise InputError(f"{registry.name}@{move.version} was pruned.")
        registry.resolve(str(move.version)).verify()
        if registry.champion.append(seen, move):
            return move


def _judge(
    registry: Registry,
    seen: History,
    candidate: ModelVersion,
    rules: PromotionSettings,
    score: Scorer,
) -> Verdict:
    number = seen.last.version
    if candidate.number in seen.pruned:
        return Verdict(promoted=False, reason="It was pruned.")
    objection = gate.below_floor(candidate.scores, rules)
    if number is None:
        return Verdict(promoted=not objection, reason=objection or "There was no champion.")
    try:
        champion = registry.version(number)
        comparison = gate.compare(candidate.scores, _rescore(champion, candidate, score))
    except (InputError, CorruptError) as error:
        reason = f"The champion, version {number}, can't be compared: {error}"
        return Verdict(promoted=False, reason=reason, champion=number)
    shortfall = gate.add_losses(seen.last.shortfall, comparison, rules)
    objection = objection or gate.beyond_tolerance(shortfall, rules)
    if seen.last.held:
        objection = (
            "A rollback holds the champion. "
            f"To lift it: thorflow models rollback {registry.name} --lift"
        )
    same_classes = set(candidate.ref.classes) == set(champion.ref.classes)
    scope = "" if same_classes else f" on the {len(comparison.per_class)} classes that they share"
    measure = "It scores" if candidate.scores.auc is None else "Its AUC is"
    figures = (
        f"{measure} {comparison.overall.candidate:.2%} against the "
        f"{comparison.overall.champion:.2%} of {champion}{scope}."
    )
    return Verdict(
        promoted=not objection,
        reason=f"{figures} {objection}" if objection else figures,
        champion=number,
        comparison=comparison,
        shortfall=shortfall,
    )


def _rescore(champion: ModelVersion, candidate: ModelVersion, score: Scorer) -> Evaluation:
    if (champion.ref.columns is None) != (candidate.ref.columns is None):
        raise InputError("one of the two reads images, and the other tables.")
    if not set(champion.ref.classes) & set(candidate.scores.per_class):
        raise InputError("it knows none of the validation classes.")
    ours, theirs = ((v.meta["dataset"] or {}).get("val_fingerprint") for v in (candidate, champion))
    return champion.scores if ours == theirs else score(champion.ref)
