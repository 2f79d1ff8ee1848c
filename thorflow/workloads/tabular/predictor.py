"""Classifies a table's rows. On the CPU, Wide&Deep's few layers run in NumPy."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from thorflow.data.ledger import Ledger
from thorflow.data.sheet import Sheet, place_in
from thorflow.data.sources.patterns import folded
from thorflow.errors import InputError
from thorflow.registry.trained import stored_weights
from thorflow.registry.versions import ModelVersion
from thorflow.settings import Device
from thorflow.storage.urls import absolute
from thorflow.workloads.calibration.applying import two_logits
from thorflow.workloads.predicting.omissions import Omissions
from thorflow.workloads.predicting.predictor import Batch, Predictor
from thorflow.workloads.predictions import Json
from thorflow.workloads.tabular.cells import FeatureTable
from thorflow.workloads.tabular.features import features
from thorflow.workloads.tabular.given_rows import read_given
from thorflow.workloads.tabular.rows import as_records, read_rows
from thorflow.workloads.tabular.schema import Columns, TableModel

_BATCH = 4096


class RowClassifier(Predictor):
    takes_rows = True

    def __init__(self, version: ModelVersion, device: Device) -> None:
        super().__init__(version, device)
        table_model = TableModel.of(self.model)
        self._columns = table_model.columns
        self._logits: Callable[[np.ndarray], np.ndarray]
        if device == "CPU":
            self._logits = partial(
                wide_deep_logits, table_model, len(self.classes), stored_weights(self.model)
            )
        else:
            self._logits = self.keep_rank().outputs

    def batches(self, inputs: Iterable[Any], omissions: Omissions) -> Iterator[Batch]:
        columns = self._columns
        for kind, alike in itertools.groupby(inputs, type):
            if issubclass(kind, str):
                for url in alike:
                    yield from table_batches(url, columns, omissions)
            elif issubclass(kind, dict):
                while given := list(itertools.islice(alike, _BATCH)):
                    records = as_records(read_given(given, columns), columns)
                    yield Batch([{"row": None, "line": None}] * len(given), records)
            else:
                raise InputError(
                    f"{self.name} takes a table's path or URL, or a dictionary for each row, "
                    f"not a {kind.__name__}."
                )

    def example(self) -> Json:
        return dict.fromkeys(self._columns.features)

    def rows_in(self, path: str) -> Iterator[Json]:
        columns = self._columns
        table = FeatureTable(Sheet(path), columns, labelled=False)
        for batch in table.batches():
            cells = [batch.columns[table.place(name)] for name in columns.features]
            yield from pa.table(cells, names=list(columns.features)).to_pylist()

    def row_to_label(self, row: Json) -> tuple[Json, str]:
        given = {folded(name.strip()): cell for name, cell in row.items()}
        cells = {name: given[folded(name)] for name in self._columns.features}
        for name in self._columns.numeric:  # Or a minus sign would be marked as a formula's.
            with contextlib.suppress(TypeError, ValueError):
                cells[name] = float(cells[name]) if str(cells[name])[:1] in "+-" else cells[name]
        return cells, self._columns.label

    def answers(self, inputs: np.ndarray, top: int) -> list[Json]:
        return self.answers_for(self._logits(inputs), top)

    def is_sample(self, given: Any, prediction: Json) -> bool:
        return isinstance(given, dict)


def table_batches(url: str, columns: Columns, omissions: Omissions) -> Iterator[Batch]:
    """A fault in a table raises, because it can put the rows before it in doubt."""
    ledger = Ledger(url)
    remaining = read_rows(Sheet(absolute(url)), columns, labelled=False, ledger=ledger)
    while rows := list(itertools.islice(remaining, _BATCH)):
        places = [{"row": place_in(url, row.line), "line": row.line} for row in rows]
        yield Batch(places, as_records(rows, columns))
    for entry in ledger.unused:
        omissions.left_out(entry.path, entry.reason)


def wide_deep_logits(
    model: TableModel, classes: int, weights: Mapping[str, np.ndarray], records: np.ndarray
) -> np.ndarray:
    ids, dense = features(records, model.columns, model)
    x = np.concatenate([weights["deep.table"][ids].reshape(len(ids), -1), dense], axis=1)
    for index in range(len(model.hidden) + 1):
        x = np.maximum(x, 0) if index else x
        x = x @ weights[f"deep.layers.{index}.weight"].T + weights[f"deep.layers.{index}.bias"]
    wide = weights["wide.table"][ids].sum(axis=1) + weights["wide.bias"]
    return two_logits((wide + x)[:, 0]) if classes == 2 else wide + x
