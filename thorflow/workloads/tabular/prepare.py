"""From CSV, TSV or Parquet files to a dataset in the store, a shard at a time."""

import itertools
import logging
import re
import shlex
from collections.abc import Callable

import numpy as np
import safetensors.numpy

from thorflow.data.dataset import dataset_folder, is_whole
from thorflow.data.holdout.choice import count_leaks
from thorflow.data.left_out import LeftOut, log_skipped
from thorflow.data.prepare import log_notes
from thorflow.data.samples import Samples
from thorflow.data.shards import add_shard
from thorflow.data.sources.notes import Notes
from thorflow.data.sources.samples import split_in
from thorflow.errors import InputError
from thorflow.records.columns import Columns
from thorflow.records.dataset import DatasetRecord, SplitRecord, TableListing
from thorflow.records.preparation import Preparation, Skipped
from thorflow.settings import DataSettings
from thorflow.storage.document import digest, sha256
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET, TABLE_LISTING
from thorflow.storage.leases import using
from thorflow.storage.scratch import scratch_folder
from thorflow.storage.urls import locate
from thorflow.workloads.tabular.columns import recognise_columns
from thorflow.workloads.tabular.forms import describe, with_forms
from thorflow.workloads.tabular.rows import SHARD_ROWS, read_rows, record_type
from thorflow.workloads.tabular.splits import Rows, held_out_rows

# Part of a listing's key. Raise it when files come to be read differently.
_READER_VERSION = 3
_TABLE = re.compile(r"[^.].*\.((csv|tsv|txt|data|test)(\.(gz|bz2|xz))?|parquet)", re.IGNORECASE)

log = logging.getLogger(__name__)


class _Split:
    """Writes its rows as shards, of which all but the last are full."""

    def __init__(self, store: Folder, columns: Columns) -> None:
        self._store = store
        self._waiting = np.zeros(0, record_type(columns))
        self.shards: list[str] = []
        self.moments = np.zeros((3, len(columns.numeric)))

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


def prepare_table(
    source: str,
    store: str,
    settings: DataSettings,
    columns: Columns | None = None,
    check: Callable[[], None] = lambda: None,
) -> Preparation:
    """With a model's `columns`, only for validation, and `settings.source` is then set if it is the
    model's own. `check` can end the work by raising."""
    root = Folder(store)
    files, unused = _files(source, for_training=columns is None)
    options = settings.model_dump(
        include={"source", "table", "group_by", "validation_share", "split_seed"}
    )
    key = [_READER_VERSION, source, unused, options, columns and columns.model_dump()]
    record = f"{digest(key)}.json"
    stamps = {url: str(fs.ukey(path)) for url in files for fs, path in [locate(url)]}
    if data := _recall(root, record, stamps):
        log.info("The data is unchanged since it was prepared.")
    else:
        with using(root, datasets=True):
            data = _prepare(source, root, files, settings, columns, check)
        skipped = tuple(Skipped(path=url, reason="its name has no split") for url in unused)
        data = data.model_copy(update={"skipped": data.skipped + skipped})
        TABLE_LISTING.write(
            root / "listings", record, TableListing(preparation=data, stamps=stamps)
        )
    log_notes(data.decisions, (), data.warnings)
    log_skipped(data.skipped)
    return data


def _recall(store: Folder, record: str, stamps: dict[str, str]) -> Preparation | None:
    seen = TABLE_LISTING.read_if_whole(store / "listings", record)
    if seen and seen.stamps == stamps and is_whole(store.url, seen.preparation.fingerprint):
        return seen.preparation
    return None


def _recognise(
    files: dict[str, str | None], settings: DataSettings, check: Callable[[], None]
) -> Columns:
    first = next(url for url in files if files[url] != "val")
    columns = recognise_columns(first, settings.table, settings.group_by)
    columns = with_forms(columns, files, settings.table, check)
    log.info(
        "The label is %s. Numeric: %s. Categorical: %s.",
        columns.label,
        ", ".join(map(describe, columns.numeric, columns.forms)) or "none",
        ", ".join(columns.categorical) or "none",
    )
    return columns


def _files(source: str, for_training: bool) -> tuple[dict[str, str | None], list[str]]:
    """Each file's split, or None where its rows are to be shared out. Validation comes last.
    Then the files that are not used because others name a split and they don't."""
    folder = Folder(source)
    if not folder.filesystem.exists(folder.path):
        raise InputError(f"The data source {shlex.quote(source)} does not exist.")
    named: dict[str, str | None] = {source: None}
    if folder.filesystem.isdir(folder.path):
        named = {folder.url_of(n): split_in(n) for n in folder.children() if _TABLE.fullmatch(n)}
    training = [url for url in named if named[url] == "train"]
    held_out = next(
        (urls for word in ("val", "test") if (urls := [u for u in named if named[u] == word])), []
    )
    if not (training or held_out):
        training = list(named)
    if not (training or (held_out and not for_training)):
        raise InputError(
            f"{source} has no CSV, TSV or Parquet file to train on, such as train.csv."
        )
    unused = [url for url in named if not named[url] and url not in training]
    if not for_training:
        return dict.fromkeys(held_out or training, "val" if held_out else None), unused
    sides = dict.fromkeys(training, "train" if held_out else None)
    return {**sides, **dict.fromkeys(held_out, "val")}, unused


def _prepare(
    source: str,
    store: Folder,
    files: dict[str, str | None],
    settings: DataSettings,
    model_columns: Columns | None,
    check: Callable[[], None],
) -> Preparation:
    columns = model_columns or _recognise(files, settings, check)
    notes, left_out = Notes(), LeftOut()
    with scratch_folder() as scratch:
        rows = Rows(scratch, columns)
        classes = _read(files, columns, rows, left_out, check)
        if len(classes) < 2:
            raise InputError(f"The rows of {source} must have both classes, but lack one.")
        is_val = rows.is_val
        is_foreign = model_columns is not None and settings.source is None
        samples = rows.samples(classes, is_val | is_foreign, notes)
        if model_columns:
            sides = {"val": np.ones_like(is_val)}
        else:
            if "val" not in files.values():
                is_val = held_out_rows(samples, store, settings, source, notes)
            sides = {"train": ~is_val, "val": is_val}
        for name, side in sides.items():
            if len(np.unique(samples.labels[side])) < 2:
                raise InputError(
                    f"The {name} rows of {source} must have both classes, but lack one."
                )
        fingerprint, splits = _write(store, columns, rows, samples, sides)
    return Preparation(
        fingerprint=fingerprint,
        val_fingerprint=splits["val"].fingerprint,
        classes=classes,
        train_samples=splits["train"].samples if "train" in splits else 0,
        val_samples=splits["val"].samples,
        duplicates=count_leaks(samples, sides["val"], "row", notes),
        skipped=left_out.skipped(),
        decisions=notes.decisions(),
        warnings=notes.warnings(),
        example_image=list(files)[-1],
    )


def _read(
    files: dict[str, str | None],
    columns: Columns,
    rows: Rows,
    left_out: LeftOut,
    check: Callable[[], None],
) -> tuple[str, ...]:
    """Returns the classes."""
    classes: set[str] = set()
    done = 0
    for url, split in files.items():
        reader = read_rows(url, columns, left_out=left_out)
        while batch := list(itertools.islice(reader, SHARD_ROWS)):
            for row in batch:
                if row.label not in classes and len(classes) == 2:
                    raise InputError(
                        f"{url}, line {row.line}: {row.label[:40]!r} is a third class in "
                        f"{columns.label}, after {' and '.join(sorted(classes))}. "
                        "Wide&Deep takes two."
                    )
                classes.add(row.label)
            rows.add(batch, split == "val")
            check()
            if (done := done + len(batch)) // 1_000_000 > (done - len(batch)) // 1_000_000:
                log.info("Read %d million rows.", done // 1_000_000)
    return tuple(sorted(classes))


def _write(
    store: Folder, columns: Columns, rows: Rows, samples: Samples, sides: dict[str, np.ndarray]
) -> tuple[str, dict[str, SplitRecord]]:
    splits, indices = {}, {}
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
            fingerprint=digest([columns.numeric, columns.categorical, split.shards]),
        )
        if own.group_ids is not None:
            indices[f"{name}.00000.safetensors"] = safetensors.numpy.save(own.arrays())
        if name == "train":
            columns = _with_scales(columns, split.moments)
    record = DatasetRecord(classes=samples.classes, mean=None, splits=splits, columns=columns)
    content = record.model_dump(exclude={"columns": {"key", "group"}})
    fingerprint = digest(content | {name: sha256(data) for name, data in indices.items()})
    DATASET.write(dataset_folder(store, fingerprint), indices, record)
    return fingerprint, splits


def _with_scales(columns: Columns, moments: np.ndarray) -> Columns:
    count, total, squares = moments
    mean = total / np.maximum(count, 1)
    std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    scales = {"mean": tuple(mean.tolist()), "std": tuple(np.where(std > 1e-6, std, 1).tolist())}
    return columns.model_copy(update=scales)
