"""How today's data differs from the champion's. This is known before training."""

from collections.abc import Sequence

import numpy as np

from thorflow.data.ledger import some
from thorflow.data.samples import Samples
from thorflow.records.record import Record
from thorflow.registry.gate.objection import Objection
from thorflow.settings import PromotionSettings

_LEAST_CLASS_SHRINKAGE = 0.5
"""A single class varies more than the whole, so it may lose at least this share."""


class Counts(Record):
    before: int
    now: int

    def shrinks_by_more_than(self, share: float) -> bool:
        return self.before - self.now > share * self.before + 1e-9


class DataChanges(Record):
    """Samples of both splits, with copies counted once."""

    per_class: dict[str, Counts]
    added: int
    removed: int
    relabelled: int
    total: Counts

    def describe(self, unit: str) -> str:
        before = self.total.before
        now = self.total.now
        text = (
            f"{now:,} {unit} against {before:,}: {self.added:,} added, {self.removed:,} removed "
            f"and {self.relabelled:,} relabelled."
        )
        changed = [
            f"{name} {counts.before:,} → {counts.now:,}"
            for name, counts in self.largest_first()
            if counts.before != counts.now
        ]
        return f"{text} By class: {some(changed, 10)}." if changed else text

    def largest_first(self) -> list[tuple[str, Counts]]:
        return sorted(self.per_class.items(), key=lambda item: -abs(item[1].now - item[1].before))


def compare_data(before: Samples, now: Samples) -> DataChanges:
    before = before[before.first_copies()]
    now = now[now.first_copies()]
    old = before.ids
    new = now.ids
    if before.keys is not None and now.keys is not None:
        old = before.keys
        new = now.keys
    earlier = before.counts()
    later = now.counts()
    return DataChanges(
        per_class={
            name: Counts(before=earlier.get(name, 0), now=later.get(name, 0))
            for name in earlier | later
        },
        total=Counts(before=len(before), now=len(now)),
        added=int(np.isin(new, old, invert=True).sum()),
        removed=int(np.isin(old, new, invert=True).sum()),
        relabelled=int(_relabelled(before, now).sum()),
    )


def corrected_ids(before: Samples, now: Samples, rules: PromotionSettings) -> np.ndarray:
    """Relabelled samples, in the classes where they are few enough to be corrections. In
    the others, the champion's labels are not given up for today's."""
    relabelled = _relabelled(before, now)
    sizes = before.counts()
    few = [
        name
        for name, count in before[relabelled].counts().items()
        if count <= rules.max_relabelled * sizes[name]
    ]
    return before.ids[relabelled & before.of_classes(few)]


def relabelling(
    before: Samples, now: Samples, rules: PromotionSettings, unit: str
) -> list[Objection]:
    kept = before.of_classes(set(before.classes) - set(rules.dropped_classes))
    before = before[before.first_copies() & kept]
    count = int(_relabelled(before, now).sum())
    if count <= rules.max_relabelled * len(before):
        return []
    return [
        Objection(
            f"{count:,} of the champion's {len(before):,} {unit} are relabelled, more than "
            f"{rules.max_relabelled:.0%}.",
            "Check the labels or, if this is meant, raise promotion.max_relabelled.",
        )
    ]


def lost_classes(
    champion: Sequence[str], candidate: Sequence[str], rules: PromotionSettings
) -> list[Objection]:
    kept = {*candidate, *rules.dropped_classes}
    if not (lost := [name for name in champion if name not in kept]):
        return []
    return [
        Objection(
            f"It lacks {len(lost)} of the champion's classes: {some(lost, 10)}.",
            "Restore them in data.source or, if they are meant to go, list them in "
            "promotion.dropped_classes.",
        )
    ]


def shrinkage(changes: DataChanges, rules: PromotionSettings, unit: str) -> list[Objection]:
    dropped = set(rules.dropped_classes)
    kept = {name: counts for name, counts in changes.per_class.items() if name not in dropped}
    # A new class must not make up for what the others have lost.
    known = [counts for counts in kept.values() if counts.before]
    total = Counts(before=sum(c.before for c in known), now=sum(c.now for c in known))
    remedy = "Check that data.source is whole or, if this is meant, raise promotion.max_shrinkage."
    if total.shrinks_by_more_than(rules.max_shrinkage):
        problem = (
            f"The champion's classes have shrunk from {total.before:,} {unit} to {total.now:,}, "
            f"by more than {rules.max_shrinkage:.0%}."
        )
        return [Objection(problem, remedy)]
    limit = max(rules.max_shrinkage, _LEAST_CLASS_SHRINKAGE)
    thinned = [
        f"{name} from {counts.before:,} to {counts.now:,}"
        for name, counts in kept.items()
        if counts.now and counts.shrinks_by_more_than(limit)
    ]
    if thinned:
        return [
            Objection(f"Classes have shrunk by more than {limit:.0%}: {some(thinned)}.", remedy)
        ]
    return []


def _relabelled(before: Samples, now: Samples) -> np.ndarray:
    same_label = np.isin(before.labelled_ids(), now.labelled_ids())
    return np.isin(before.ids, now.ids) & ~same_label
