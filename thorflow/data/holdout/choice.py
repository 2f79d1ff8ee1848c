"""Holds out a share of each class, and keeps every sample on the side that it had."""

import numpy as np

from thorflow.data.groups import NO_LINKS, group_ids
from thorflow.data.holdout.dealing import NEW, TRAIN, VAL, deal, side_of_groups
from thorflow.data.holdout.memory import IdReader, Memory, sides_in_datasets
from thorflow.data.ledger import Ledger, counted
from thorflow.data.samples import Samples
from thorflow.errors import InputError
from thorflow.settings import SourceSettings
from thorflow.storage.folder import Folder


class TooFewGroups(InputError):
    """No class has a second one."""


def hold_out(
    samples: Samples,
    store: Folder,
    settings: SourceSettings,
    ledger: Ledger,
    noun: str,
    read: IdReader,
    links: np.ndarray = NO_LINKS,
    former: np.ndarray | None = None,
) -> np.ndarray:
    """Which are held out. `read` gives the ids in a stored dataset. `links` pair the ids of
    copies, which need not be among the samples. `former` has the sides that are known otherwise."""
    share = settings.validation_share
    count = len(samples)
    own = samples.ids if samples.keys is None else samples.keys
    with_copies = np.concatenate([own, links.ravel()])
    copies = group_ids(with_copies, links)
    while True:
        memory = Memory(store, settings, np.concatenate([with_copies, samples.groups]))
        known = memory.sides(with_copies)
        if former is not None:
            known[:count] = np.where(known[:count] == NEW, former, known[:count])
        is_stranger = (known == NEW) & ~memory.has_met(with_copies)
        if is_stranger[:count].mean() > 0.5:
            ids = np.concatenate([samples.ids, links.ravel()])
            known = np.where(is_stranger, sides_in_datasets(store, ids, share, read), known)
        earlier = known[:count]
        of_copies = side_of_groups(copies, known)[:count]
        of_groups = side_of_groups(
            np.tile(samples.groups, 2), np.concatenate([of_copies, memory.sides(samples.groups)])
        )
        is_val, is_rebalanced = deal(samples, of_groups[:count], share, settings.split_seed)
        # Copies that have left the source go along, or they would undo a move tomorrow.
        sides = np.where(is_val, VAL, TRAIN)
        gone = side_of_groups(copies, np.pad(sides, (0, links.size), constant_values=NEW))
        ids = np.concatenate([with_copies[gone != NEW], samples.groups])
        if not is_val.any():
            raise TooFewGroups(
                f"{ledger.source} has too few {noun}s to hold any out for validation. A class "
                "needs two that are not copies, nor in one group."
            )
        if memory.record(ids, np.concatenate([gone[gone != NEW], sides])):
            break

    held = counted(int(is_val.sum()), noun)
    ledger.decide(f"There is no validation split, so it holds out {held}.")
    if to_train := int(((earlier == VAL) & ~is_val).sum()):
        reason = (
            "validation had over twice its share"
            if is_rebalanced and not (is_val & (earlier == TRAIN)).any()
            else "training has a copy, the same group or too little of the class"
        )
        ledger.decide(f"It moves {counted(to_train, noun)} to training, as {reason}.")
    if to_val := int(((earlier == TRAIN) & is_val).sum()):
        ledger.decide(
            f"It moves {counted(to_val, noun)} to validation, which had under half of its share. "
            "A model that was trained on them is not scored on them."
        )
    return is_val


def count_leaks(samples: Samples, is_val: np.ndarray, noun: str, ledger: Ledger) -> int:
    """Only a source's own split can have any, and that is never changed."""
    if count := int(np.isin(samples.groups[is_val], samples.groups[~is_val]).sum()):
        ledger.warn(
            f"Training has a copy, or the same group, of {counted(count, f'validation {noun}')}. "
            "Scores leave those out."
        )
    return count
