"""Gives each row of a table its identity and its group."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from thorflow.data.groups import NO_NAME, group_ids
from thorflow.data.hashing import mixed, text_id
from thorflow.data.ledger import Ledger, counted
from thorflow.data.samples import Samples
from thorflow.workloads.tabular.features import amounts_of, labels_of
from thorflow.workloads.tabular.identity import (
    occurrences,
    repeats_are_observations,
    row_ids,
)
from thorflow.workloads.tabular.rows import SHARD_ROWS, Row, as_records, record_type
from thorflow.workloads.tabular.schema import Columns

_JUDGED_ROWS = 2**17


class Rows:
    """A source's rows. Their values wait in a scratch file until each row has a side."""

    def __init__(self, scratch: Path, columns: Columns) -> None:
        self._file = scratch / "rows"
        self._columns = columns
        self._names = [np.zeros((0, 2), np.uint64)]
        self._is_val = [np.zeros(0, bool)]
        self._file.touch()

    def add(self, rows: list[Row], is_val: bool) -> None:
        with self._file.open("ab") as file:
            as_records(rows, self._columns).tofile(file)
        if self._columns.key or self._columns.group:
            self._names.append(np.array([(row.key, row.group) for row in rows], np.uint64))
        self._is_val.append(np.full(len(rows), is_val))

    @property
    def is_val(self) -> np.ndarray:
        """As the source has it."""
        return np.concatenate(self._is_val)

    def batches(self) -> Iterator[np.ndarray]:
        with self._file.open("rb") as file:
            while len(records := np.fromfile(file, record_type(self._columns), SHARD_ROWS)):
                yield records

    def samples(self, classes: tuple[str, ...], is_other: np.ndarray, ledger: Ledger) -> Samples:
        """`is_other` marks rows that were observed apart from those that are trained on. Unless
        `group_ids` is set, the rows' values say it all."""
        parts = [
            (row_ids(each, self._columns), labels_of(each, classes)) for each in self.batches()
        ]
        ids, labels = map(np.concatenate, zip(*parts, strict=True))
        amounts = None
        if self._columns.label_form:
            amounts = np.concatenate([amounts_of(each, self._columns) for each in self.batches()])
        samples = Samples(ids, labels, classes, amounts)
        if self._columns.key or self._columns.group:
            return self._named(samples, ledger)
        records = np.fromfile(self._file, record_type(self._columns), _JUDGED_ROWS)
        if not repeats_are_observations(records, self._columns):
            return samples
        ledger.decide(
            f"The rows have only {counted(len(np.unique(ids)), 'combination')} of values, so equal "
            "rows count as separate cases, not as copies."
        )
        ids = ids + is_other * np.uint64(text_id("validation"))
        ids += mixed(occurrences(ids, labels))
        return replace(samples, ids=ids, group_ids=ids)

    def _named(self, samples: Samples, ledger: Ledger) -> Samples:
        keys, names = np.concatenate(self._names).T
        # Two customers with equal values are no copies of each other.
        ids = samples.ids + mixed(keys if self._columns.key else names)
        settings = {
            "table.key": (self._columns.key, keys),
            "group_by": (self._columns.group, names),
        }
        for setting, (columns, values) in settings.items():
            if columns and (empty := int((values == NO_NAME).sum())):
                ledger.warn(
                    f"data.{setting} is empty in {counted(empty, 'row')}. Each stands alone."
                )
        keys = np.where(keys == NO_NAME, ids, keys)
        groups = group_ids(keys, names=names)
        ledger.decide(
            f"The rows form {counted(len(np.unique(groups)), 'group')}, and none is split."
        )
        return replace(samples, ids=ids, keys=keys if self._columns.key else None, group_ids=groups)
