"""The gate's outcome, in at most three sentences. The report has the rest."""

from dataclasses import dataclass

from thorflow.records.run import Outcome
from thorflow.registry.gate.judge import Findings
from thorflow.registry.gate.measure import Measure
from thorflow.registry.gate.trials import Doubt, Trial
from thorflow.registry.versions import ModelVersion


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str
    findings: Findings
    champion: ModelVersion | None = None
    """The version that the candidate was compared with."""

    @property
    def promoted(self) -> bool:
        return self.outcome == "promoted"

    @property
    def samples_needed(self) -> int | None:
        if self.outcome != "too_close":
            return None
        return _gravest(self.findings).samples_needed


def verdict_on(
    candidate: ModelVersion, champion: ModelVersion | None, findings: Findings, measure: Measure
) -> Verdict:
    def figures(trial: Trial) -> str:
        text = f"{trial.describe(measure, str(champion))} of {trial.data}"
        if champion and trial.champion:
            ours = set(candidate.record.classes)
            theirs = set(champion.record.classes)
            if ours != theirs:
                text += f", on the {len(ours & theirs)} classes that they share"
        return text

    if findings.objections:
        return Verdict("refused", _refusal(candidate, findings), findings, champion)
    if findings.doubts:
        doubt = _gravest(findings)
        scope = f" for the class {doubt.in_class}" if doubt.in_class else ""
        reason = (
            f"It is too close to call{scope}: {figures(doubt.trial)}. About "
            f"{doubt.samples_needed:,} more validation {measure.unit} would settle it."
        )
        return Verdict("too_close", reason, findings, champion)
    compared = [trial for trial in findings.trials if trial.champion]
    sentences = [f"{figures(trial)}." for trial in compared or findings.trials]
    if champion is None:
        sentences.insert(0, "There was no champion.")
    return Verdict("promoted", " ".join(sentences), findings, champion)


def _refusal(candidate: ModelVersion, findings: Findings) -> str:
    first, *others = findings.objections
    if others:
        second = others[0].problem
        return f"{first} Also, {second[0].lower()}{second[1:]}"
    return f"{first} `thorflow models promote {candidate}` overrules the gate."


def _gravest(findings: Findings) -> Doubt:
    return max(findings.doubts, key=lambda doubt: doubt.samples_needed)
