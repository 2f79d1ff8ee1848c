"""The gate's decision. The champion stays unless the candidate passes every test here."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from thorflow.data.samples import Samples
from thorflow.errors import CorruptError, InputError
from thorflow.records.model import ModelRef
from thorflow.records.registry import Shortfall
from thorflow.registry.gate import bootstrap, changes, noise, trials
from thorflow.registry.gate.changes import DataChanges
from thorflow.registry.gate.evidence import lack_of_evidence, objections_to_validation
from thorflow.registry.gate.measure import Answers, Measure
from thorflow.registry.gate.objection import Objection
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.registry.gate.trials import Doubt, Match, Trial
from thorflow.settings import PromotionSettings

OutputReader = Callable[[ModelRef, str], np.ndarray]
"""Runs a model on the validation split of the dataset with that fingerprint."""

TODAY = "today's validation data"
OWN = "the champion's validation data"
_MOST = 0.9
"""Today's validation data can stand in for the champion's if it has this share of it."""
_OUTGROWN = 2
"""With this many times its samples, today's data settles a doubt on the champion's, which can't
grow and would otherwise keep a champion with little of it for ever."""


@dataclass(frozen=True)
class Contender:
    title: str
    model: ModelRef
    fingerprint: str | None
    seen_samples: SeenSamples | None
    """None if it was imported."""

    def was_trained_on(self, samples: Samples) -> np.ndarray:
        if self.seen_samples is None:
            return np.zeros(len(samples), bool)
        return self.seen_samples.has_seen(samples)

    def known_outputs(self, samples: Samples) -> np.ndarray:
        """From its own validation. NaN for a sample that was not in that."""
        if not self.seen_samples or self.seen_samples.outputs is None:
            return np.full(len(samples), np.nan, np.float32)
        order = np.argsort(self.seen_samples.val.ids)
        ids = self.seen_samples.val.ids[order]
        places = np.searchsorted(ids, samples.ids).clip(max=len(ids) - 1)
        outputs = self.seen_samples.outputs[order[places]].astype(np.float32)
        outputs[ids[places] != samples.ids] = np.nan
        return outputs


@dataclass
class Findings:
    objections: list[Objection] = field(default_factory=list)
    """Those to the data come first, as they explain the others."""
    doubts: list[Doubt] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    """The candidate alone comes first."""
    data_changes: DataChanges | None = None
    shortfall: Shortfall = field(default_factory=Shortfall)


@dataclass(frozen=True)
class _Rival:
    champion: Contender
    shared: list[str]
    """The classes that both models have."""
    debt: Shortfall
    rivals: int


class Judge:
    def __init__(
        self, candidate: Contender, measure: Measure, rules: PromotionSettings, run: OutputReader
    ) -> None:
        assert candidate.seen_samples is not None
        self._candidate = candidate
        self._data = candidate.seen_samples
        self._rules = rules
        self._run = run
        self.measure = measure
        self._unit = measure.unit
        self._today = self._data.val
        self._usable = self._today.first_copies() & ~candidate.was_trained_on(self._today)
        self.findings = Findings()

    def examine_alone(self, parent: SeenSamples | None) -> None:
        """What a first model must pass too. `parent` is of a warm start."""
        objections = self.findings.objections
        objections += objections_to_validation(self._data, parent, self.measure, self._rules)
        if self.measure.can_score(self._today[self._usable]):
            answers = self._answers(self._candidate, self._candidate, self._usable)
            count = len(answers.samples)
            score = bootstrap.estimate(self.measure, answers)
            left_out = len(self._today) - count
            trial = Trial(data=TODAY, samples=count, left_out=left_out, candidate=score)
            self.findings.trials.append(trial)
            if not objections:
                objections += trials.below_floor(self.measure, answers, trial, self._rules)

    def compare(self, champion: Contender, debt: Shortfall, rivals: int) -> None:
        """`debt` is what earlier champions have lost. The champion has outlasted `rivals` models,
        itself included."""
        if champion.model.workload != self._candidate.model.workload:
            raise InputError(f"it is of another workload, {champion.model.workload}.")
        objections, self.findings.data_changes = objections_to_changes(
            self._data, champion, self._rules, self._unit
        )
        self.findings.objections[:0] = objections
        known = set(champion.model.classes)
        shared = [name for name in self._candidate.model.classes if name in known]
        if len(shared) < min(2, len(known)):
            raise InputError("the two have fewer than two classes in common.")
        rival = _Rival(champion, shared, debt, rivals)
        today = self._compare_on_today(rival)
        if champion.seen_samples:
            self._compare_on_its_own(rival, champion.seen_samples, today)

    def _compare_on_today(self, rival: _Rival) -> Samples:
        champion = rival.champion
        chosen = self._usable & self._today.of_classes(rival.shared)
        chosen &= ~champion.was_trained_on(self._today)
        today = self._today[chosen]
        lack = lack_of_evidence(today, rival.shared, self._rules, self._unit)
        if lack and not self.findings.objections:
            problem = f"Of what the champion knows and was not trained on, {TODAY} {lack}."
            remedy = "Add validation data that neither model has seen."
            self.findings.objections.append(Objection(problem, remedy))
        if not self.measure.can_score(today):
            return today
        match, trial = self._try(TODAY, rival, self._candidate, chosen)
        self.findings.shortfall = match.shortfall(trial)
        standing = match.standing(trial, self._gain_in_new_classes(rival.shared))
        if standing.is_worse:
            self.findings.objections.append(match.objection(trial, champion.title))
        elif not standing.is_as_good:
            self.findings.doubts.append(Doubt(trial, standing.samples_to_settle(len(today))))
        self._check_classes(match, trial, may_doubt=True)
        return today

    def _compare_on_its_own(self, rival: _Rival, theirs: SeenSamples, today: Samples) -> None:
        """Today's data can't vouch for itself: it may be mislabelled, or unlike the old."""
        champion = rival.champion
        own = theirs.val
        sound = own.first_copies() & own.of_classes(rival.shared) & ~champion.was_trained_on(own)
        corrected = changes.corrected_ids(
            theirs.train + own, self._data.train + self._today, self._rules
        )
        sound &= ~np.isin(own.ids, corrected)
        chosen = sound & ~self._candidate.was_trained_on(own)
        lack = lack_of_evidence(own[chosen], rival.shared, self._rules, self._unit)
        # Data that was too little to begin with must not keep its champion in place for ever.
        was_enough = not lack_of_evidence(own[sound], rival.shared, self._rules, self._unit)
        if lack and was_enough and not self.findings.objections:
            problem = (
                f"It was trained on {(sound & ~chosen).sum():,} of the champion's validation "
                f"{self._unit}, and the rest {lack}."
            )
            self.findings.objections.append(Objection(problem, "Keep them out of training."))
        same_as_today = np.array_equal(
            np.sort(own[chosen].labelled_ids()), np.sort(today.labelled_ids())
        )
        if same_as_today or not self.measure.can_score(own[chosen]):
            return
        try:
            match, trial = self._try(OWN, rival, champion, chosen)
        except CorruptError:
            recovered = chosen & np.isin(own.ids, self._today.ids)
            if recovered.sum() < _MOST * chosen.sum():
                raise
            match, trial = self._try(f"what is left of {OWN}", rival, champion, recovered)
        if self.findings.objections:
            return
        standing = match.standing(trial, self._gain_in_new_classes(rival.shared))
        # Today's samples have been held to the margin. If they include these, that is enough.
        is_included = np.isin(own[chosen].labelled_ids(), today.labelled_ids()).mean() >= _MOST
        passes = standing.is_within_tolerance if is_included else standing.is_as_good
        lacking = _OUTGROWN * trial.samples - len(today)
        if standing.is_worse:
            self.findings.objections.append(match.objection(trial, champion.title))
        elif not passes and lacking > 0:
            self.findings.doubts.append(Doubt(trial, noise.rounded_up(lacking)))
        self._check_classes(match, trial, may_doubt=False)

    def _check_classes(self, match: Match, trial: Trial, may_doubt: bool) -> None:
        if self.findings.objections:
            return
        found = match.by_class(trial)
        if isinstance(found, Objection):
            self.findings.objections.append(found)
        elif found and may_doubt:
            self.findings.doubts.append(found)

    def _gain_in_new_classes(self, shared: list[str]) -> float:
        """The share of today's samples that it gets right in classes which the champion lacks."""
        usable = self._today[self._usable]
        if len(shared) == len(self._candidate.model.classes):
            return 0.0
        right = self.measure.per_class(
            self._answers(self._candidate, self._candidate, self._usable)
        )
        counts = usable.counts()
        return sum(right[n] * counts[n] for n in right if n not in shared) / sum(counts.values())

    def _try(
        self, data: str, rival: _Rival, owner: Contender, chosen: np.ndarray
    ) -> tuple[Match, Trial]:
        ours = self._answers(self._candidate, owner, chosen).about(rival.shared)
        theirs = self._answers(rival.champion, owner, chosen).about(rival.shared)
        reused = 0.0
        if seen_samples := rival.champion.seen_samples:
            same_group = np.isin(ours.samples.groups, seen_samples.val.groups)
            reused = float(np.mean(same_group | np.isin(ours.samples.ids, seen_samples.val.ids)))
        match = Match(self.measure, ours, theirs, self._rules, rival.debt, rival.rivals, reused)
        trial = match.hold(data, len(chosen))
        self.findings.trials.append(trial)
        return match, trial

    def _answers(self, contender: Contender, owner: Contender, chosen: np.ndarray) -> Answers:
        """For the chosen ones of the owner's validation samples. It runs the model if it must."""
        assert owner.seen_samples is not None and owner.fingerprint is not None
        samples = owner.seen_samples.val[chosen]
        outputs = contender.known_outputs(samples)
        unknown = np.isnan(outputs.reshape(len(samples), -1)).any(1)
        if unknown.all():
            outputs = self._run(contender.model, owner.fingerprint)[chosen]
        elif unknown.any():
            # The known ones stay, as they come from a calibration that was fitted without them.
            outputs[unknown] = self._run(contender.model, owner.fingerprint)[chosen][unknown]
        return Answers(contender.model, samples, outputs)


def objections_to_changes(
    data: SeenSamples, champion: Contender, rules: PromotionSettings, unit: str
) -> tuple[list[Objection], DataChanges | None]:
    """What has been lost or relabelled since the champion's data, and all that has changed."""
    objections = changes.lost_classes(champion.model.classes, data.train.classes, rules)
    if (theirs := champion.seen_samples) is None:
        return objections, None
    before = theirs.train + theirs.val
    now = data.train + data.val
    changed = changes.compare_data(before, now)
    objections += changes.relabelling(before, now, rules, unit)
    # Where classes are lost or labels have moved, the data shrinks too, which is nothing new.
    objections = objections or changes.shrinkage(changed, rules, unit)
    return objections, changed
