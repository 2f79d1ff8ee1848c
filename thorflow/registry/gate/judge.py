"""The gate's decision. The champion stays unless the candidate passes every test here."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from thorflow.data.samples import Samples
from thorflow.errors import CorruptError, InputError
from thorflow.records.model import ModelRef
from thorflow.records.registry import Shortfall
from thorflow.registry.gate import changes, trials
from thorflow.registry.gate.changes import DataChanges
from thorflow.registry.gate.exposure import Exposure
from thorflow.registry.gate.measure import Answers, Measure
from thorflow.registry.gate.trials import Trial
from thorflow.settings import PromotionSettings

OutputReader = Callable[[ModelRef, str], np.ndarray]
"""Runs a model on the validation split of the dataset with that fingerprint."""

TODAY, OWN = "today's validation data", "the champion's validation data"
_LEAST_RECOVERED = 0.9
"""If the champion's validation data is lost, today's can stand in if it has this share of it."""


@dataclass(frozen=True)
class Contender:
    model: ModelRef
    fingerprint: str | None
    exposure: Exposure | None
    """None if it was imported."""

    def was_trained_on(self, samples: Samples) -> np.ndarray:
        if self.exposure is None:
            return np.zeros(len(samples), bool)
        return np.isin(samples.ids, self.exposure.trained_ids())

    def known_outputs(self, samples: Samples) -> np.ndarray:
        """From its own validation. NaN for a sample that was not in that."""
        if not self.exposure or self.exposure.outputs is None:
            return np.full(len(samples), np.nan, np.float32)
        order = np.argsort(self.exposure.val.ids)
        ids = self.exposure.val.ids[order]
        places = np.searchsorted(ids, samples.ids).clip(max=len(ids) - 1)
        outputs = self.exposure.outputs[order[places]].astype(np.float32)
        outputs[ids[places] != samples.ids] = np.nan
        return outputs


@dataclass
class Findings:
    objections: list[str] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    """The candidate alone comes first."""
    data_changes: DataChanges | None = None
    shortfall: Shortfall = field(default_factory=Shortfall)


class Judge:
    def __init__(
        self, candidate: Contender, measure: Measure, rules: PromotionSettings, run: OutputReader
    ) -> None:
        assert candidate.exposure is not None
        self._candidate, self._data = candidate, candidate.exposure
        self._rules, self._run = rules, run
        self.measure, self._unit = measure, measure.unit
        self._today = self._data.val
        self._usable = self._today.first_copies() & ~candidate.was_trained_on(self._today)
        self.findings = Findings()

    def examine_alone(self) -> None:
        """What a first model must pass too."""
        self.findings.objections += validation_objections(self._data, self._rules, self._unit)
        if self.measure.can_score(self._today[self._usable]):
            answers = self._answers(self._candidate, self._candidate, self._usable)
            count = len(answers.samples)
            left_out = len(self._today) - count
            trial = Trial(
                data=TODAY, samples=count, left_out=left_out, candidate=self.measure.score(answers)
            )
            self.findings.trials.append(trial)
            if not self.findings.objections:
                self.findings.objections += trials.below_floor(self.measure, answers, self._rules)

    def compare(self, champion: Contender, debt: Shortfall) -> None:
        """`debt` is what earlier champions have lost."""
        if champion.model.workload != self._candidate.model.workload:
            raise InputError(f"it is of another workload, {champion.model.workload}.")
        objections, self.findings.data_changes = data_objections(
            self._data, champion, self._rules, self._unit
        )
        self.findings.objections += objections
        known = set(champion.model.classes)
        shared = [name for name in self._candidate.model.classes if name in known]
        if len(shared) < min(2, len(known)):
            raise InputError("the two have fewer than two classes in common.")
        today = self._compare_on_today(champion, shared, debt)
        if champion.exposure:
            self._compare_on_its_own(champion, champion.exposure, shared, debt, today)

    def _compare_on_today(self, champion: Contender, shared: list[str], debt: Shortfall) -> Samples:
        chosen = self._usable & self._today.of_classes(shared)
        chosen &= ~champion.was_trained_on(self._today)
        lack = trials.lack_of_evidence(self._today[chosen], shared, self._rules, self._unit)
        if lack and not self.findings.objections:
            self.findings.objections.append(
                f"Of what the champion knows and was not trained on, {TODAY} {lack}. "
                "Add validation data that neither model has seen."
            )
        if self.measure.can_score(self._today[chosen]):
            self.findings.shortfall = self._try(TODAY, champion, self._candidate, chosen, debt)
        return self._today[chosen]

    def _compare_on_its_own(
        self,
        champion: Contender,
        theirs: Exposure,
        shared: list[str],
        debt: Shortfall,
        today: Samples,
    ) -> None:
        own = theirs.val
        sound = own.first_copies() & own.of_classes(shared) & ~champion.was_trained_on(own)
        corrected = changes.corrected_ids(theirs.train + own, self._data.train + self._today)
        sound &= ~np.isin(own.ids, corrected)
        chosen = sound & ~self._candidate.was_trained_on(own)
        lack = trials.lack_of_evidence(own[chosen], shared, self._rules, self._unit)
        # Data that was too little to begin with must not keep its champion in place for ever.
        if lack and not trials.lack_of_evidence(own[sound], shared, self._rules, self._unit):
            self.findings.objections.append(
                f"It was trained on {(sound & ~chosen).sum():,} of the champion's validation "
                f"{self._unit}, and the rest {lack}. Keep them out of the training data."
            )
        same_as_today = np.array_equal(
            np.sort(own[chosen].labelled_ids()), np.sort(today.labelled_ids())
        )
        if same_as_today or not self.measure.can_score(own[chosen]):
            return
        try:
            self._try(OWN, champion, champion, chosen, debt)
        except CorruptError:
            recovered = chosen & np.isin(own.ids, self._today.ids)
            if recovered.sum() < _LEAST_RECOVERED * chosen.sum():
                raise
            self._try(f"what is left of {OWN}", champion, champion, recovered, debt)

    def _try(
        self, data: str, champion: Contender, owner: Contender, chosen: np.ndarray, debt: Shortfall
    ) -> Shortfall:
        shared = set(self._candidate.model.classes) & set(champion.model.classes)
        ours, theirs = (
            self._answers(each, owner, chosen).about(shared) for each in (self._candidate, champion)
        )
        trial = trials.hold_trial(self.measure, data, ours, theirs, of=len(chosen))
        shortfall = trials.add_losses(self.measure.metric, debt, trial, self._rules)
        self.findings.trials.append(trial)
        self.findings.objections += trials.beyond_tolerance(
            self.measure.metric, shortfall, trial, self._rules
        )
        return shortfall

    def _answers(self, contender: Contender, owner: Contender, chosen: np.ndarray) -> Answers:
        """For the chosen ones of the owner's validation samples. It runs the model if it must."""
        assert owner.exposure is not None and owner.fingerprint is not None
        samples = owner.exposure.val[chosen]
        outputs = contender.known_outputs(samples)
        if np.isnan(outputs).any():
            outputs = self._run(contender.model, owner.fingerprint)[chosen]
        return Answers(contender.model, samples, outputs)


def validation_objections(data: Exposure, rules: PromotionSettings, unit: str) -> list[str]:
    """Whether the validation data is evidence at all. This is known before training."""
    trained_on = np.isin(data.val.ids, data.trained_ids())
    usable = data.val[data.val.first_copies() & ~trained_on]
    if not (lack := trials.lack_of_evidence(usable, data.val.classes, rules, unit)):
        return []
    if trained_on.any():
        return [
            f"The validation data {lack}. {trained_on.sum():,} of its {len(data.val):,} {unit} "
            "don't count, because the model is trained on them. Validate on others, or give a "
            "source without a split and Thorflow holds some out."
        ]
    return [f"The validation data {lack}. Add some, or raise data.validation_share."]


def data_objections(
    data: Exposure, champion: Contender, rules: PromotionSettings, unit: str
) -> tuple[list[str], DataChanges | None]:
    """What has been lost since the champion's data, and all that has changed."""
    objections = changes.lost_classes(champion.model.classes, data.train.classes, rules)
    if (theirs := champion.exposure) is None:
        return objections, None
    changed = changes.compare_data(theirs.train + theirs.val, data.train + data.val)
    return objections + changes.shrinkage(changed, rules, unit), changed
