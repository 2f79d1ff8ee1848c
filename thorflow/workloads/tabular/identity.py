"""Tells a table's rows apart by their values, whatever the order of the columns."""

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.samples import Samples
from thorflow.records.columns import Columns
from thorflow.workloads.tabular.columns import plain
from thorflow.workloads.tabular.features import labels_of, mixed
from thorflow.workloads.tabular.rows import code, record_type


def row_samples(dataset: PreparedDataset, split: str) -> Samples:
    columns, shards = dataset.columns, dataset.shards()
    assert columns is not None
    ids, labels = [], []
    for checksum in dataset.record.splits[split].shards:
        records = np.fromfile(shards.fetch(checksum), record_type(columns))
        ids.append(_row_ids(records, columns))
        labels.append(labels_of(records, dataset.classes))
    return Samples(np.concatenate(ids), np.concatenate(labels), dataset.classes)


def _row_ids(records: np.ndarray, columns: Columns) -> np.ndarray:
    """Published models hold these, so they must stay as they are."""
    # A missing number has several bit patterns, and so has zero.
    numbers = np.nan_to_num(records["numbers"], nan=np.inf) + np.float32(0)
    values = np.concatenate([numbers.view("<u4"), records["categories"]], 1, dtype=np.uint64)
    names = (*columns.numeric, *columns.categorical)
    fields = np.array([code(plain(name)) for name in names], np.uint64)
    return mixed(fields << np.uint64(32) | values).sum(1, dtype=np.uint64)
