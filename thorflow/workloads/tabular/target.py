"""The target of a table's rows, which are stored a shard at a time."""

import csv
import io
import itertools
import logging
from collections import Counter
from typing import Any

import numpy as np
import safetensors.numpy

from thorflow.data.census import count_files
from thorflow.data.dataset import PreparedDataset, dataset_folder
from thorflow.data.holdout.choice import count_leaks, hold_out
from thorflow.data.ledger import Ledger, counted
from thorflow.data.readers.reader import Layout, layouts
from thorflow.data.samples import Samples
from thorflow.data.shards import add_shard
from thorflow.data.sheet import Sheet
from thorflow.data.sources.catalog import Catalog
from thorflow.data.sources.patterns import folded
from thorflow.data.sources.source import EXCLUDED, NOT_INCLUDED, Source
from thorflow.data.sources.volumes import FileNode, Files
from thorflow.data.targets.target import Target, Watcher, Written
from thorflow.errors import InputError
from thorflow.records.dataset import DatasetRecord, SplitRecord
from thorflow.settings import DataSettings
from thorflow.storage.document import digest, sha256
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET
from thorflow.workloads.tabular.columns import absent_from, recognise_columns
from thorflow.workloads.tabular.forms import describe
from thorflow.workloads.tabular.identity import row_samples
from thorflow.workloads.tabular.kinds import with_kinds
from thorflow.workloads.tabular.rows import SHARD_ROWS, read_rows, record_type
from thorflow.workloads.tabular.schema import Columns
from thorflow.workloads.tabular.splits import Rows

MOST_CLASSES = 1000
_FEWEST_OF_A_THIRD_CLASS = 5

log = logging.getLogger(__name__)


class _Split:
    """Writes its rows as shards, of which all but the last are full."""

    def __init__(self, store: Folder, columns: Columns) -> None:
        self._store = store
        self._waiting = np.zeros(0, record_type(columns))
        self.shards: list[str] = []
        self.moments = np.zeros((3, len(columns.numbers)))

    def add(self, records: np.ndarray) -> None:
        self._waiting = np.concatenate([self._waiting, records])
        if len(self._waiting) >= SHARD_ROWS:
            self.flush()

    def flush(self) -> None:
        records, self._waiting = np.split(self._waiting, [SHARD_ROWS])
        if len(records):
            self.shards.append(add_shard(self._store, records.tobytes()))
            numbers = records["numbers"].astype(np.float64)
            self.moments += [
                np.isfinite(numbers).sum(0),
                np.nansum(numbers, 0),
                np.nansum(numbers**2, 0),
            ]


class RowTarget(Target):
    """With a model's `columns` it is only for validation, and `settings.source` is then set if it
    is the model's own."""

    name = "rows"

    def __init__(
        self, source: Source, settings: DataSettings, columns: Columns | None = None
    ) -> None:
        super().__init__(source)
        self._settings = settings
        self._model_columns = columns
        self._label = settings.table.label or settings.label_column
        self._is_foreign = columns is not None and settings.source is None

    def options(self) -> Any:
        columns = self._model_columns and self._model_columns.model_dump()
        return [self._settings.table.model_dump(), columns, self._is_foreign, self._settings.target]

    def read(self) -> None:
        source = self.source
        source.open()
        layout: Layout | None
        if source.file:  # Nothing beside it counts, so its folder is not listed.
            layout = next(layouts(source, self.name, source.top, ()))
            folder = source.top
        else:
            layout, folder, _ = self.find_layout()
        source.check_named(["train_split", "val_split"])
        found = layout.samples if layout else ()
        splits = {each.node: each.split for each in found if source.is_included(each.node)}
        held_out = "val" if "val" in splits.values() else "test"
        validation = [file for file in splits if splits[file] == held_out]
        training = [file for file in splits if splits[file] == "train"]
        if not (training or validation):
            training = [file for file in splits if not splits[file]]
        if held_out == "test" and training and validation:
            validation = [file for file in validation if self._has_labels(file, training[0])]
        if source.validation_only and validation:
            training = []
        elif not training:
            raise InputError(
                f"{source.location} has no CSV, TSV, .xlsx or Parquet file to train on, such as "
                "train.csv."
            )
        self._files = dict.fromkeys(training, False) | dict.fromkeys(validation, True)
        """Whether each is for validation."""
        for file in () if source.file else Catalog.children(source, folder):
            if file not in self._files:
                source.ledger.leave(source.url(file), self._why_unused(file, splits))

    def write(self, store: Folder, watcher: Watcher) -> Written:
        source = self.source
        sheets = {self._sheet(file): is_val for file, is_val in self._files.items()}
        for sheet in sheets:
            if sheet.doubt:
                source.ledger.warn(sheet.doubt)
        columns = self._model_columns or self._recognise(list(sheets), watcher)
        rows = Rows(source.scratch, columns)
        classes = self._read_rows(sheets, columns, rows, watcher)
        fewest = 1 if columns.label_form else 2
        if len(classes) < fewest:
            raise InputError(f"The rows of {source.location} must have two classes, but lack one.")
        is_val = rows.is_val
        samples = rows.samples(classes, is_val | self._is_foreign, source.ledger)
        if source.validation_only:
            is_val = np.ones_like(is_val)
        elif not any(sheets.values()):
            is_val = hold_out(samples, store, source.settings, source.ledger, "row", _ids_in)
        sides = {split: is_val == (split == "val") for split in source.splits}
        for name, side in sides.items():
            if len(np.unique(samples.labels[side])) < fewest:
                raise InputError(
                    f"The {name} rows of {source.location} must have two classes, but lack one."
                )
        fingerprint, record = _write(store, columns, rows, samples, sides)
        duplicates = count_leaks(samples, is_val, "row", source.ledger)
        example = self._example(dataset_folder(store, fingerprint))
        files = count_files(source, samples=len(self._files))
        return Written(fingerprint, record, duplicates, example, files)

    def _has_labels(self, test: FileNode, train: FileNode) -> bool:
        """Where a competition's test table lacks one column, that is the label."""
        absent = absent_from(self._sheet(test), self._sheet(train))
        label = self._model_columns.label if self._model_columns else self._label
        if len(absent) != 1 or folded(absent[0]) != folded(label or absent[0]):
            return True
        self._label = absent[0]
        self.source.explained[test] = f"it has no labels, as it lacks the column {absent[0]}"
        return False

    def _why_unused(self, file: FileNode, splits: dict[FileNode, str]) -> str:
        if reason := self.source.explained.get(file):
            return reason
        if self.source.is_excluded(file):
            return EXCLUDED
        if file not in splits:
            return "no table" if self.source.is_included(file) else NOT_INCLUDED
        return "its split is not read" if splits[file] else "its name has no split"

    def _sheet(self, file: FileNode) -> Sheet:
        source = self.source
        if isinstance(source.volumes[file.volume], Files):
            return Sheet(source.url(file), encoding=source.encoding)
        return Sheet(source.url(file), source.whole(source.span(file)).open, source.encoding)

    def _recognise(self, sheets: list[Sheet], watcher: Watcher) -> Columns:
        ledger = self.source.ledger
        table = self._settings.table.model_copy(update={"label": self._label})
        given = self._settings
        columns = recognise_columns(sheets[0], table, ledger, given.group_by, given.target)
        columns = with_kinds(columns, sheets, table, ledger, watcher.check)
        numeric = ", ".join(map(describe, columns.numeric, columns.forms)) or "none"
        dates = ", ".join(date.name for date in columns.dates)
        ledger.decide(
            f"The label is {columns.label}. Numeric: {numeric}. "
            f"Categorical: {', '.join(columns.categorical) or 'none'}."
            + (f" Dates: {dates}." if dates else "")
        )
        return columns

    def _read_rows(
        self, sheets: dict[Sheet, bool], columns: Columns, rows: Rows, watcher: Watcher
    ) -> tuple[str, ...]:
        """Returns the classes."""
        counts = Counter[str]()
        first_places: dict[str, str] = {}
        left_out = Ledger(self.source.location)
        done = 0
        for sheet, is_val in sheets.items():
            reader = read_rows(sheet, columns, ledger=left_out)
            while batch := list(itertools.islice(reader, SHARD_ROWS)):
                for row in batch:
                    name = row.label if isinstance(row.label, str) else columns.label
                    if name not in counts:
                        first_places[name] = sheet.where(row.line)
                    counts[name] += 1
                if len(counts) > MOST_CLASSES:
                    raise InputError(
                        f"{columns.label} in {sheet.url} has more than {MOST_CLASSES:,} classes, "
                        "which is the limit."
                    )
                rows.add(batch, is_val)
                watcher.check()
                if (done := done + len(batch)) // 1_000_000 > (done - len(batch)) // 1_000_000:
                    log.info("Read %d million rows.", done // 1_000_000)
        self.source.ledger.skipped += left_out.unused
        rare = [name for name, count in counts.items() if count < _FEWEST_OF_A_THIRD_CLASS]
        if (
            rare
            and len(counts) - len(rare) == 2
            and not (self._settings.target or self._model_columns)
        ):
            raise InputError(
                f"{first_places[rare[0]]}: {rare[0][:40]!r} is a third class in {columns.label}, "
                f"with only {counted(counts[rare[0]], 'row')}. Mend it, or set data.target "
                "to class."
            )
        return tuple(sorted(counts))

    def _example(self, dataset: Folder) -> str:
        """`predict` takes neither an archive's member nor `data.encoding`."""
        source = self.source
        file = list(self._files)[-1]
        if isinstance(source.volumes[file.volume], Files) and source.encoding == "utf-8":
            return source.url(file)
        sheet = self._sheet(file)
        text = io.StringIO()
        csv.writer(text, delimiter=sheet.separator).writerows(cells for _, cells in sheet.top(30))
        dataset.write("example.csv", text.getvalue().encode())
        return dataset.url_of("example.csv")


def _write(
    store: Folder, columns: Columns, rows: Rows, samples: Samples, sides: dict[str, np.ndarray]
) -> tuple[str, DatasetRecord]:
    splits = {}
    indices = {}
    for name, side in sides.items():
        split = _Split(store, columns)
        for start, records in zip(itertools.count(0, SHARD_ROWS), rows.batches()):
            split.add(records[side[start : start + SHARD_ROWS]])
        split.flush()
        own = samples[side]
        splits[name] = SplitRecord(
            samples=len(own),
            per_class=own.counts(),
            shards=tuple(split.shards),
            fingerprint=digest([columns.numbers, columns.categorical, split.shards]),
        )
        if own.group_ids is not None:
            indices[f"{name}.00000.safetensors"] = safetensors.numpy.save(own.arrays())
        if name == "train":
            columns = _with_scales(columns, split.moments)
    record = DatasetRecord(classes=samples.classes, mean=None, splits=splits)
    # What these change shows in the shards.
    unsaid = {"key", "group", "tidies_categories", *(() if columns.dates else ["dates"])}
    unsaid |= set() if columns.label_form else {"label_form"}
    content = record.model_dump(include={"classes", "mean", "splits"})
    content["columns"] = columns.model_dump(exclude=unsaid)
    fingerprint = digest(content | {name: sha256(data) for name, data in indices.items()})
    record = record.model_copy(update={"columns": columns.model_dump(mode="json")})
    DATASET.write(dataset_folder(store, fingerprint), indices, record)
    return fingerprint, record


def _with_scales(columns: Columns, moments: np.ndarray) -> Columns:
    count, total, squares = moments
    mean = total / np.maximum(count, 1)
    std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    scales = {"mean": tuple(mean.tolist()), "std": tuple(np.where(std > 1e-6, std, 1).tolist())}
    return columns.model_copy(update=scales)


def _ids_in(dataset: PreparedDataset, split: str) -> np.ndarray:
    return row_samples(dataset, split).ids if dataset.record.columns else np.zeros(0, np.uint64)
