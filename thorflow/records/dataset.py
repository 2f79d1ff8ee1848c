"""A prepared dataset, and what the store remembers of a source."""

from thorflow.records.columns import Columns
from thorflow.records.preparation import Preparation
from thorflow.records.record import Record


class SplitRecord(Record):
    samples: int
    fingerprint: str
    shards: tuple[str, ...]
    per_class: dict[str, int] | None = None


class DatasetRecord(Record):
    classes: tuple[str, ...]
    mean: tuple[float, float, float] | None
    splits: dict[str, SplitRecord]
    columns: Columns | None = None
    """Of a table."""

    @property
    def shards(self) -> set[str]:
        return {checksum for split in self.splits.values() for checksum in split.shards}


class ListingRecord(Record):
    preparation: Preparation
    consulted: tuple[tuple[str, bool, str | None], ...]
    """Each URL that was looked at, whether it was listed, and a digest of what was there."""


class TableListing(Record):
    preparation: Preparation
    stamps: dict[str, str]


class JournalEntry(Record):
    shard: str
    files: str
    """Base64 of a row for each file that the shard holds."""


class Holdout(Record):
    """Base64 of a 56-bit digest of each image's class and name."""

    train: str
    val: str


class BuiltinMark(Record):
    source: str
