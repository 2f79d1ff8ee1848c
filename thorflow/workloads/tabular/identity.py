"""Tells a table's rows apart by their values, whatever the order of the columns."""

from typing import Any

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.hashing import mixed
from thorflow.data.samples import Samples
from thorflow.data.sources.patterns import folded
from thorflow.workloads.tabular.features import amounts_of, labels_of
from thorflow.workloads.tabular.rows import code, record_type
from thorflow.workloads.tabular.schema import Columns, columns_of

_LEAST_REPEATED_SHARE = 0.1
_CHANCE_FACTOR = 3
_LEAST_DISPUTED_SHARE = 0.25


def row_samples(dataset: PreparedDataset, split: str) -> Samples:
    columns = columns_of(dataset)
    shards = dataset.shards()
    assert columns is not None
    ids = []
    labels = []
    amounts: list[Any] = []
    for checksum in dataset.record.splits[split].shards:
        records = np.fromfile(shards.fetch(checksum), record_type(columns))
        ids.append(row_ids(records, columns))
        labels.append(labels_of(records, dataset.classes))
        amounts.append(amounts_of(records, columns))
    # A dataset has an index only where its rows' values don't say it all.
    index = dataset.index(split, ("ids", "keys", "group_ids"))
    return Samples(
        index.get("ids", np.concatenate(ids)),
        np.concatenate(labels),
        dataset.classes,
        np.concatenate(amounts) if columns.label_form else None,
        keys=index.get("keys"),
        group_ids=index.get("group_ids"),
    )


def row_ids(records: np.ndarray, columns: Columns) -> np.ndarray:
    """Published models hold these, so they must stay as they are."""
    names = (*columns.numbers, *columns.categorical)
    fields = np.array([code(folded(name)) for name in names], np.uint64)
    return mixed(fields << np.uint64(32) | _values(records)).sum(1, dtype=np.uint64)


def repeats_are_observations(records: np.ndarray, columns: Columns) -> bool:
    """Whether equal rows are different cases with few values to take, rather than copies."""
    ids = row_ids(records, columns)
    distinct, counts = np.unique(ids, return_counts=True)
    if len(distinct) > (1 - _LEAST_REPEATED_SHARE) * len(ids):
        return False
    by_chance = np.prod([_share_of_equal_pairs(each) for each in _values(records).T])
    if _share_of_equal_pairs(ids) <= _CHANCE_FACTOR * by_chance:
        return True
    # Columns that go together repeat more than chance has it. But a copy never has another label.
    labelled = np.unique(np.stack([ids, records["label"].astype(np.uint64)], 1), axis=0)[:, 0]
    disputed = labelled[1:][labelled[1:] == labelled[:-1]]
    return bool(np.isin(ids, disputed).sum() >= _LEAST_DISPUTED_SHARE * counts[counts > 1].sum())


def occurrences(ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many rows with the same values and label come before each."""
    labelled = ids ^ mixed(labels.astype(np.uint64))
    order = np.argsort(labelled, kind="stable")
    numbers = np.empty(len(ids), np.uint64)
    numbers[order] = np.arange(len(ids)) - np.searchsorted(labelled[order], labelled[order])
    return numbers


def _values(records: np.ndarray) -> np.ndarray:
    # A missing number has several bit patterns, and so has zero.
    numbers = np.nan_to_num(records["numbers"], nan=np.inf) + np.float32(0)
    return np.concatenate([numbers.view("<u4"), records["categories"]], 1, dtype=np.uint64)


def _share_of_equal_pairs(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float((counts * (counts - 1)).sum() / (len(values) * (len(values) - 1)))
