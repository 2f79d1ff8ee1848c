"""The ways in which `champion` moves: through the gate, or by a person's hand."""

from collections.abc import Callable
from dataclasses import dataclass

from thorflow.errors import CorruptError, InputError
from thorflow.records.registry import Move, Shortfall
from thorflow.records.run import Parent
from thorflow.registry.aliases import AliasState
from thorflow.registry.gate.ancestry import SampleReader, exposure_of_parent, seen_by
from thorflow.registry.gate.changes import DataChanges
from thorflow.registry.gate.evidence import objections_to_validation
from thorflow.registry.gate.judge import Contender, Judge, OutputReader, objections_to_changes
from thorflow.registry.gate.measure import Measure
from thorflow.registry.gate.objection import Objection
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.registry.gate.verdict import Verdict, verdict_on
from thorflow.registry.runs import Run
from thorflow.registry.versions import ModelVersion, Registry
from thorflow.settings import PromotionSettings

_LONGEST_REASON = 1000


@dataclass(frozen=True)
class Forecast:
    """What the gate will find in a night's data, whatever comes of the training."""

    objections: list[Objection]
    champion: ModelVersion | None = None
    changes: DataChanges | None = None

    @property
    def warnings(self) -> list[str]:
        return [f"This run will not become champion. {each}" for each in self.objections]


def forecast(
    registry: Registry,
    data: SeenSamples,
    parent: Parent | None,
    measure: Measure,
    rules: PromotionSettings,
    read: SampleReader,
) -> Forecast:
    objections = objections_to_validation(data, _learnt_by(parent, measure, read), measure, rules)
    last = registry.champion.state().last
    if last.held:
        objections.append(_hold(registry))
    if last.version is None:
        return Forecast(objections)
    try:
        champion = registry.restored(last.version)
        lost, changes = objections_to_changes(data, contender(champion, read), rules, measure.unit)
    except (CorruptError, InputError) as error:
        return Forecast([*objections, _incomparable(last.version, error)])
    return Forecast(lost + objections, champion, changes)


def offer(
    registry: Registry,
    candidate: ModelVersion,
    measure: Measure,
    rules: PromotionSettings,
    read: SampleReader,
    run: OutputReader,
    default_metric: str,
) -> Verdict:
    """Make the candidate champion if it passes the gate. `default_metric` is its workload's."""
    parent = Run(registry.store.url, registry.name, candidate.record.run_id).parent()
    while True:
        seen = registry.champion.state()
        judge = Judge(contender(candidate, read), measure, rules, run)
        judge.examine_alone(_learnt_by(parent, measure, read))
        if seen.last.version == candidate.number:
            return Verdict("promoted", seen.last.reason, judge.findings)
        debt = seen.last.shortfall.in_metric(measure.metric.name, default_metric)
        verdict = _decide(registry, seen, candidate, judge, read, debt)
        shortfall = verdict.findings.shortfall
        move = Move(version=candidate.number, reason=verdict.reason, shortfall=shortfall)
        # If another publisher moved the alias meanwhile, theirs is the champion to match.
        if not verdict.promoted or registry.champion.append(seen, move):
            return verdict


def contender(version: ModelVersion, read: SampleReader) -> Contender:
    dataset = version.record.dataset
    fingerprint = dataset.fingerprint if dataset else None
    return Contender(str(version), version.ref, fingerprint, seen_by(version, read))


def promote(registry: Registry, number: int, by: str, why: str = "") -> Move:
    """Past the gate. It lifts a hold, and later losses count from this version."""
    move = Move(version=number, reason="Promoted by hand.", by=by)
    return _move_by_hand(registry, lambda _: move, why)


def roll_back(registry: Registry, number: int | None, by: str, why: str = "") -> Move:
    """To the champion before this one, or to `number`, and hold the alias there."""

    def decide(seen: AliasState) -> Move:
        if (target := number or seen.previous()) is None:
            raise InputError(f"{registry.name} has no earlier champion to roll back to.")
        reason = f"Rolled back from version {seen.last.version}."
        return Move(version=target, action="rollback", reason=reason, by=by, held=True)

    return _move_by_hand(registry, decide, why)


def lift_hold(registry: Registry, by: str, why: str = "") -> Move:
    def decide(seen: AliasState) -> Move:
        if not seen.last.held:
            raise InputError(f"No rollback holds the champion of {registry.name}.")
        return Move(version=seen.last.version, action="lift", reason="The hold was lifted.", by=by)

    return _move_by_hand(registry, decide, why)


def _move_by_hand(registry: Registry, decide: Callable[[AliasState], Move], why: str) -> Move:
    if len(why) > _LONGEST_REASON:
        raise InputError(f"The reason is longer than the limit of {_LONGEST_REASON:,} characters.")
    while True:
        seen = registry.champion.state()
        move = decide(seen)
        move = move.model_copy(update={"reason": " ".join([move.reason, *why.split()])})
        if move.version in seen.pruned:
            raise InputError(f"{registry.name}@{move.version} was pruned.")
        registry.restored(move.version or 0)
        if registry.champion.append(seen, move):
            return move


def _decide(
    registry: Registry,
    seen: AliasState,
    candidate: ModelVersion,
    judge: Judge,
    read: SampleReader,
    debt: Shortfall,
) -> Verdict:
    objections = judge.findings.objections
    champion = None
    if (number := seen.last.version) is not None:
        try:
            champion = registry.restored(number)
            judge.compare(contender(champion, read), debt, rivals=candidate.number - 1)
        except (InputError, CorruptError) as error:
            objections.insert(0, _incomparable(number, error))
    if seen.last.held:
        objections.insert(0, _hold(registry))
    if not objections and candidate.number in seen.pruned:
        return Verdict("refused", "It was pruned.", judge.findings, champion)
    return verdict_on(candidate, champion, judge.findings, judge.measure)


def _learnt_by(parent: Parent | None, measure: Measure, read: SampleReader) -> SeenSamples | None:
    return exposure_of_parent(parent, read) if measure.samples_change else None


def _hold(registry: Registry) -> Objection:
    lift = f"`thorflow models rollback {registry.name} --lift` ends that."
    return Objection("A rollback holds the champion.", lift)


def _incomparable(number: int, error: Exception) -> Objection:
    remedy = "If the change is meant, promote a version by hand once."
    if isinstance(error, CorruptError):
        remedy = "`thorflow store check --repair` mends what it can."
    cause = str(error).partition(". ")[0].removesuffix(".")
    return Objection(f"The champion, version {number}, can't be compared: {cause}.", remedy)
