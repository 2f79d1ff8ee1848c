"""The store's memory of each sample's side, by content, whatever its source or name."""

from collections.abc import Callable

import numpy as np

from thorflow.data.dataset import PreparedDataset, dataset_folder, datasets_in
from thorflow.data.holdout.dealing import MOST_IMBALANCE, NEW, TRAIN, VAL
from thorflow.errors import CorruptError
from thorflow.records.dataset import HoldoutEntry
from thorflow.settings import SourceSettings
from thorflow.storage.arrays import from_text, to_text
from thorflow.storage.bundle import MANIFEST
from thorflow.storage.document import digest
from thorflow.storage.entries import Entries
from thorflow.storage.folder import Folder
from thorflow.storage.formats import HOLDOUT_ENTRY, SIDES_BY_NAME

IdReader = Callable[[PreparedDataset, str], np.ndarray]


class Memory:
    """What it holds of some ids. A later entry overrides an earlier one."""

    def __init__(self, store: Folder, settings: SourceSettings, ids: np.ndarray) -> None:
        self._entries = Entries(store / "holdout", HOLDOUT_ENTRY)
        self._share = settings.validation_share
        self._seed = settings.split_seed
        self._ids = np.unique(ids)
        self._sides = np.full(len(self._ids), NEW, np.int8)
        self._is_met = np.zeros(len(self._ids), bool)
        numbers = self._entries.numbers()
        self._next_number = max(numbers, default=0) + 1
        # A damaged entry's samples are dealt anew. Scores leave out any that change sides.
        for entry in filter(None, map(self._entries.read, numbers)):
            for side, text in ((TRAIN, entry.train), (VAL, entry.val)):
                places = places_among(self._ids, from_text(text, "<u8"))
                self._is_met[places] = True
                if (entry.share, entry.seed) == (self._share, self._seed):
                    self._sides[places] = side

    def sides(self, ids: np.ndarray) -> np.ndarray:
        return self._sides[np.searchsorted(self._ids, ids)]

    def has_met(self, ids: np.ndarray) -> np.ndarray:
        """With any share and seed."""
        return self._is_met[np.searchsorted(self._ids, ids)]

    def record(self, ids: np.ndarray, sides: np.ndarray) -> bool:
        """Stores what is news. False if another run has just stored something."""
        is_news = self.sides(ids) != sides
        train, val = (to_text(np.unique(ids[is_news & (sides == each)])) for each in (TRAIN, VAL))
        entry = HoldoutEntry(share=self._share, seed=self._seed, train=train, val=val)
        return not is_news.any() or self._entries.create(self._next_number, entry)


def places_among(sorted_ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of those that are there."""
    places = np.searchsorted(sorted_ids, wanted).clip(max=len(sorted_ids) - 1)
    return places[sorted_ids[places] == wanted]


def sides_in_datasets(store: Folder, ids: np.ndarray, share: float, read: IdReader) -> np.ndarray:
    """For samples that are older than the memory, or come from a source with a split of its own.
    The newest dataset counts, among those that hold out about that share of these samples."""
    sides = np.full(len(ids), NEW, np.int8)
    by_age = sorted(datasets_in(store), key=lambda name: dataset_folder(store, name).age(MANIFEST))
    for fingerprint in by_age:
        try:
            dataset = PreparedDataset(store.url, fingerprint)
            if "train" not in dataset.splits:
                continue
            in_train, in_val = (np.isin(ids, read(dataset, split)) for split in ("train", "val"))
        except CorruptError:
            continue
        due = max(share * (in_train | in_val).sum(), len(dataset.classes))
        if 0 < in_val.sum() <= MOST_IMBALANCE * due:
            is_open = sides == NEW
            sides[is_open & in_val] = VAL
            sides[is_open & in_train] = TRAIN
    return sides


def sides_by_name(
    store: Folder, source: str, settings: SourceSettings, name_digests: np.ndarray
) -> np.ndarray:
    """As Thorflow 0.1 stored them for a source of images."""
    folder = store / "sides" / digest([source, settings.validation_share, settings.split_seed])
    sides = np.full(len(name_digests), NEW, np.int8)
    for name in folder.children():
        if part := SIDES_BY_NAME.read_if_whole(folder, name):
            sides[np.isin(name_digests, from_text(part.val, "<i8"))] = VAL
            sides[np.isin(name_digests, from_text(part.train, "<i8"))] = TRAIN
    return sides
