"""The ways in which `champion` moves: through the gate, or by a person's hand."""

from collections.abc import Callable
from dataclasses import dataclass

from thorflow.errors import CorruptError, InputError
from thorflow.records.registry import Move, Shortfall
from thorflow.registry.aliases import AliasState
from thorflow.registry.gate.ancestry import SampleReader, exposure_of
from thorflow.registry.gate.judge import Contender, Findings, Judge, OutputReader
from thorflow.registry.gate.measure import Measure
from thorflow.registry.versions import ModelVersion, Registry
from thorflow.settings import PromotionSettings


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    sentences: list[str]
    findings: Findings
    champion: ModelVersion | None = None
    """The version that the candidate was compared with."""

    @property
    def reason(self) -> str:
        return " ".join(self.sentences)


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
    while True:
        seen = registry.champion.state()
        judge = Judge(contender(candidate, read), measure, rules, run)
        judge.examine_alone()
        if seen.last.version == candidate.number:
            return Verdict(True, [seen.last.reason], judge.findings)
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
    return Contender(version.ref, fingerprint, exposure_of(version, read))


def promote(registry: Registry, number: int, by: str) -> Move:
    """Past the gate. It lifts a hold, and later losses count from this version."""
    move = Move(version=number, reason="Promoted by hand.", by=by)
    return _move_by_hand(registry, lambda _: move)


def roll_back(registry: Registry, number: int | None, by: str) -> Move:
    """To the champion before this one, or to `number`, and hold the alias there."""

    def decide(seen: AliasState) -> Move:
        if (target := number or seen.previous()) is None:
            raise InputError(f"{registry.name} has no earlier champion to roll back to.")
        reason = f"Rolled back from version {seen.last.version}."
        return Move(version=target, action="rollback", reason=reason, by=by, held=True)

    return _move_by_hand(registry, decide)


def lift_hold(registry: Registry, by: str) -> Move:
    def decide(seen: AliasState) -> Move:
        if not seen.last.held:
            raise InputError(f"No rollback holds the champion of {registry.name}.")
        return Move(version=seen.last.version, action="lift", reason="The hold was lifted.", by=by)

    return _move_by_hand(registry, decide)


def _move_by_hand(registry: Registry, decide: Callable[[AliasState], Move]) -> Move:
    while True:
        seen = registry.champion.state()
        move = decide(seen)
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
    findings, champion = judge.findings, None
    if (number := seen.last.version) is not None:
        try:
            champion = registry.restored(number)
            judge.compare(contender(champion, read), debt)
        except (InputError, CorruptError) as error:
            repair = " `thorflow store check --repair` mends what it can."
            findings.objections.append(
                f"The champion, version {number}, can't be compared: {error}"
                + (repair if isinstance(error, CorruptError) else "")
            )
    if seen.last.held:
        findings.objections.append(
            "A rollback holds the champion until "
            f"`thorflow models rollback {registry.name} --lift`."
        )
    if not findings.objections and candidate.number in seen.pruned:
        return Verdict(False, ["It was pruned."], findings, champion)
    sentences = [*findings.objections, *_figures(judge, candidate, champion)]
    if findings.objections:
        sentences.append(f"`thorflow models promote {candidate}` overrules the gate.")
    elif number is None:
        sentences.insert(0, "There was no champion.")
    return Verdict(not findings.objections, sentences, findings, champion)


def _figures(judge: Judge, candidate: ModelVersion, champion: ModelVersion | None) -> list[str]:
    findings, metric, unit = judge.findings, judge.measure.metric, judge.measure.unit
    compared = [trial for trial in findings.trials if trial.champion]
    sentences = []
    for trial in compared or findings.trials:
        rival, scope = "", f"{trial.samples:,} {unit} of {trial.data}"
        if champion and trial.champion:
            rival = f" against the {trial.champion.show(metric)} of {champion}"
            ours, theirs = set(candidate.record.classes), set(champion.record.classes)
            if ours != theirs:
                scope += f", on the {len(ours & theirs)} classes that they share"
        sentences.append(f"{metric.title} is {trial.candidate.show(metric)}{rival} on {scope}.")
    return sentences
