"""From CSV, TSV or Parquet files to a dataset in the store, a shard at a time."""

import itertools
import logging
import re
import shlex
from collections import Counter
from collections.abc import Callable

import numpy as np

from thorflow.data.dataset import dataset_folder, is_whole
from thorflow.data.left_out import LeftOut, log_skipped
from thorflow.data.shards import add_shard
from thorflow.data.sources.samples import split_in
from thorflow.errors import InputError
from thorflow.records.columns import Columns
from thorflow.records.dataset import DatasetRecord, TableListing
from thorflow.records.preparation import Preparation, Skipped
from thorflow.settings import DataSettings
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import DATASET, TABLE_LISTING
from thorflow.storage.leases import using
from thorflow.storage.urls import locate
from thorflow.workloads.tabular.columns import recognise_columns
from thorflow.workloads.tabular.forms import describe, with_forms
from thorflow.workloads.tabular.rows import Row, as_records, read_rows

SHARD_ROWS = 32_768
# Part of a listing's key. Raise it when files come to be read differently.
_READER_VERSION = 2
_TABLE = re.compile(r"[^.].*\.((csv|tsv|txt|data|test)(\.(gz|bz2|xz))?|parquet)", re.IGNORECASE)

log = logging.getLogger(__name__)


class _Split:
    def __init__(self, store: Folder, columns: Columns) -> None:
        self._store, self._columns = store, columns
        self._waiting: list[Row] = []
        self.shards: list[str] = []
        self.classes = Counter[str]()
        self.moments = np.zeros((3, len(columns.numeric)))

    def add(self, row: Row) -> None:
        self._waiting.append(row)
        self.classes[row.label] += 1
        if len(self._waiting) == SHARD_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            records, self._waiting = as_records(self._waiting, self._columns), []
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
    """With a model's `columns`, only for validation. `check` can end the work by raising."""
    root = Folder(store)
    files, unused = _files(source, for_training=columns is None)
    options = settings.model_dump(include={"table", "validation_share", "split_seed"})
    key = [_READER_VERSION, source, unused, options, columns and columns.model_dump()]
    record = f"{digest(key)}.json"
    stamps = {url: str(fs.ukey(path)) for url in files for fs, path in [locate(url)]}
    if data := _recall(root, record, stamps):
        log.info("The data is unchanged since it was prepared.")
    else:
        names = ["val"] if columns else ["train", "val"]
        columns = columns or _recognise(files, settings, check)
        splits = {name: _Split(root, columns) for name in names}
        with using(root, datasets=True):
            skipped = _read(files, columns, splits, settings, check)
            skipped += tuple(Skipped(path=url, reason="its name has no split") for url in unused)
            data = _write(root, columns, splits, source, skipped, example=list(files)[-1])
        TABLE_LISTING.write(
            root / "listings", record, TableListing(preparation=data, stamps=stamps)
        )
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
    columns = recognise_columns(next(url for url in files if files[url] != "val"), settings.table)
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
        return dict.fromkeys(held_out or training, "val"), unused
    sides = dict.fromkeys(training, "train" if held_out else None)
    return {**sides, **dict.fromkeys(held_out, "val")}, unused


def _read(
    files: dict[str, str | None],
    columns: Columns,
    splits: dict[str, _Split],
    settings: DataSettings,
    check: Callable[[], None],
) -> tuple[Skipped, ...]:
    left_out = LeftOut()
    classes: set[str] = set()
    count = itertools.count(1)
    for url, split in files.items():
        for row in read_rows(url, columns, left_out=left_out):
            if row.label not in classes and len(classes) == 2:
                raise InputError(
                    f"{url}, line {row.line}: {row.label[:40]!r} is a third class in "
                    f"{columns.label}, after {' and '.join(sorted(classes))}. Wide&Deep takes two."
                )
            classes.add(row.label)
            splits[split or _side(row, settings)].add(row)
            if (done := next(count)) % SHARD_ROWS == 0:
                check()
            if done % 1_000_000 == 0:
                log.info("Read %d million rows.", done // 1_000_000)
    return left_out.skipped()


def _side(row: Row, settings: DataSettings) -> str:
    """By content, so that a row keeps its side when others are added, and its copies join it."""
    draw = int(digest([settings.split_seed, str(row.numbers), row.categories])[:8], 16)
    return "val" if draw < settings.validation_share * 2**32 else "train"


def _write(
    store: Folder,
    columns: Columns,
    splits: dict[str, _Split],
    source: str,
    skipped: tuple[Skipped, ...],
    example: str,
) -> Preparation:
    described = {}
    for name, split in splits.items():
        split.flush()
        if len(split.classes) < 2:
            raise InputError(f"The {name} rows of {source} must have both classes, but lack one.")
        fingerprint = digest([columns.numeric, columns.categorical, split.shards])
        described[name] = {
            "samples": split.classes.total(),
            "per_class": dict(sorted(split.classes.items())),
            "shards": split.shards,
            "fingerprint": fingerprint,
        }
    if "train" in splits:
        count, total, squares = splits["train"].moments
        mean = total / np.maximum(count, 1)
        std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        scales = {"mean": tuple(mean.tolist()), "std": tuple(np.where(std > 1e-6, std, 1).tolist())}
        columns = columns.model_copy(update=scales)
    classes = sorted(splits["val"].classes)
    meta = {"classes": classes, "splits": described, "columns": columns.model_dump(), "mean": None}
    DATASET.write(dataset_folder(store, digest(meta)), {}, DatasetRecord.model_validate(meta))
    return Preparation.model_validate(
        {
            "fingerprint": digest(meta),
            "val_fingerprint": described["val"]["fingerprint"],
            "classes": classes,
            "train_samples": described["train"]["samples"] if "train" in splits else 0,
            "val_samples": described["val"]["samples"],
            "skipped": skipped,
            "example_image": example,
        }
    )
