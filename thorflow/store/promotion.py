"""The rule by which a new version becomes the champion."""

from collections.abc import Callable

from thorflow.distributed.jobs import ModelRef
from thorflow.errors import CorruptError, InputError
from thorflow.store.registry import ModelVersion, Registry

Scorer = Callable[[ModelRef], float]
"""A model's top-1 on the candidate's validation data."""


def promote(registry: Registry, candidate: ModelVersion, score: Scorer) -> tuple[bool, str]:
    """Make the candidate champion unless that is a step back. Returns whether, and why."""
    while True:
        seen = registry.alias("champion")
        if seen.version == candidate.number:
            return True, "It is the champion already."
        if seen.version is None:
            promoted, reason = True, "There was no champion."
        else:
            promoted, reason = _compare(registry, seen.version, candidate, score)
        # If another publisher moved the alias meanwhile, theirs is the champion to match.
        if not promoted or registry.move_alias("champion", seen, candidate.number, reason):
            return promoted, reason


def _compare(
    registry: Registry, champion_number: int, candidate: ModelVersion, score: Scorer
) -> tuple[bool, str]:
    try:
        champion = registry.version(champion_number)
        if _validation_data(champion) == _validation_data(candidate):
            bar = champion.meta["metrics"]["top1"]
        else:
            bar = score(champion.ref)
    except (InputError, CorruptError) as error:
        return False, f"The champion, version {champion_number}, can't be compared: {error}"
    top1 = candidate.meta["metrics"]["top1"]
    relation = "no worse than" if top1 >= bar else "below"
    return top1 >= bar, f"Its top-1, {top1:.2%}, is {relation} the {bar:.2%} of {champion}."


def _validation_data(version: ModelVersion) -> str:
    return version.meta["dataset"]["val_fingerprint"]
