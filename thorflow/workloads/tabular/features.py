"""From stored rows to what Wide&Deep takes: a table row for each column, and dense inputs."""

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.hashing import mixed
from thorflow.data.sources.patterns import folded
from thorflow.errors import InputError
from thorflow.workloads.tabular.rows import SHARD_ROWS, code, record_type
from thorflow.workloads.tabular.schema import Columns, TableModel, columns_of

# A number also counts as a category, in steps of this share of its column's deviation.
_BUCKET = 1 / 16
_MOST_DEVIATIONS = 8


class Records:
    """Random access to a split."""

    def __init__(self, dataset: PreparedDataset, split: str) -> None:
        columns = columns_of(dataset)
        if columns is None or split not in dataset.splits:
            raise InputError(f"The dataset at {dataset.folder.url} has no {split} table.")
        self.columns = columns
        self.count: int = dataset.splits[split]["samples"]
        self._checksums = dataset.splits[split]["shards"]
        self._shards = dataset.shards()
        self._type = record_type(self.columns)

    def take(self, positions: np.ndarray) -> np.ndarray:
        size = self._type.itemsize
        places = (divmod(p, SHARD_ROWS) for p in positions.tolist())
        rows = (self._shards.read(self._checksums[n], row * size, size) for n, row in places)
        return np.frombuffer(b"".join(rows), self._type)


def labels_of(records: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    """Indices into the classes. A number's table has just one."""
    codes = np.array(list(map(code, classes)), np.uint32)
    order = np.argsort(codes)
    places = np.searchsorted(codes, records["label"], sorter=order)
    return order[places.clip(max=len(codes) - 1)].astype(np.int32)


def amounts_of(records: np.ndarray, columns: Columns) -> np.ndarray | None:
    return records["label"].copy().view("<f4") if columns.label_form else None


def features(
    records: np.ndarray, stored: Columns, model: TableModel
) -> tuple[np.ndarray, np.ndarray]:
    """Values are hashed to rows, so one that training never saw finds an untrained row."""
    wanted = model.columns
    numbers = records["numbers"][:, _places(wanted.numbers, stored.numbers)]
    categories = records["categories"][:, _places(wanted.categorical, stored.categorical)]
    missing = np.isnan(numbers)
    standard = np.nan_to_num((numbers - np.array(wanted.mean)) / np.array(wanted.std))
    buckets = np.where(missing, 2**31, np.floor(standard / _BUCKET)).astype(np.int64) % 2**32
    values = np.concatenate([buckets.astype(np.uint64), categories], 1, dtype=np.uint64)
    fields = np.array([code(folded(n)) for n in (*wanted.numbers, *wanted.categorical)], np.uint64)
    ids = mixed(fields << np.uint64(32) | values) % np.uint64(model.rows)
    dense = [
        standard.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS),
        missing,
        np.ones((len(records), 1)),
    ]
    return ids.astype(np.int32), np.concatenate(dense, 1, dtype=np.float32)


def _places(wanted: tuple[str, ...], stored: tuple[str, ...]) -> list[int]:
    places = {folded(name): place for place, name in enumerate(stored)}
    if absent := [name for name in wanted if folded(name) not in places]:
        raise InputError(
            f"The data lacks the model's {', '.join(absent)}, or reads such a column as another "
            "kind. data.table.categorical makes a column a category."
        )
    return [places[folded(name)] for name in wanted]
