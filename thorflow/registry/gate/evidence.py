"""What the gate holds against a night's data. All of it is known before training."""

from collections.abc import Sequence

import numpy as np

from thorflow.data.ledger import some
from thorflow.data.samples import Samples
from thorflow.registry.gate.measure import Measure
from thorflow.registry.gate.objection import Objection
from thorflow.registry.gate.scores import ROUNDING
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.settings import PromotionSettings

_MOST_NEW_ROWS = 0.5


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
    if covered < max(min(2, len(classes)), rules.min_class_coverage * len(classes) - ROUNDING):
        return (
            f"covers {covered:,} of {len(classes):,} classes, too few for "
            f"promotion.min_class_coverage: it has none of {some(absent)}"
        )
    return None


def objections_to_validation(
    data: SeenSamples, parent: SeenSamples | None, measure: Measure, rules: PromotionSettings
) -> list[Objection]:
    """Whether the validation data is evidence at all. `parent` is of a warm start."""
    if parent and measure.samples_change and (objection := _unknown_rows(data, parent)):
        return [objection]
    unit = measure.unit
    seen = data.has_seen(data.val)
    usable = data.val[data.val.first_copies() & ~seen]
    if not (lack := lack_of_evidence(usable, data.val.classes, rules, unit)):
        return []
    if not seen.any():
        remedy = "Add some, or raise data.validation_share."
        return [Objection(f"The validation data {lack}.", remedy)]
    problem = (
        f"{seen.sum():,} of the {len(data.val):,} validation {unit} don't count, because the "
        "model is trained on them or their copies"
    )
    return [
        Objection(
            f"{problem}, and the rest {lack}." if len(usable) else f"{problem}.",
            "Validate on others, or give a source without a split and Thorflow holds some out.",
        )
    ]


def _unknown_rows(data: SeenSamples, parent: SeenSamples) -> Objection | None:
    """Without a key, a row whose values have changed looks new, though the parent has learnt it."""
    if data.train.keys is not None and parent.train.keys is not None:
        return None
    ours = data.train + data.val
    theirs = parent.train + parent.val
    new = int(np.isin(ours.ids, theirs.ids, invert=True).sum())
    if new <= _MOST_NEW_ROWS * len(ours):
        return None
    problem = f"{new:,} of {len(ours):,} rows are new to the model that it starts from"
    if data.train.keys is not None:
        return Objection(
            f"{problem}, which had no data.table.key and may have been trained on them.",
            "Train once without train.start_from.",
        )
    return Objection(
        f"{problem}, but may be old ones with new values, so the score is no evidence.",
        "Name what identifies a row in data.table.key, or train without train.start_from.",
    )
