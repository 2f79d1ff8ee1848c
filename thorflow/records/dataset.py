"""A prepared dataset, and what the store remembers of a source."""

from typing import Any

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
    columns: dict[str, Any] | None = None
    """Of a table, as its workload declares them."""
    value_range: tuple[float, float] | None = None
    background: int = 255
    """How its deep and transparent images become 8-bit RGB."""

    @property
    def shards(self) -> set[str]:
        return {checksum for split in self.splits.values() for checksum in split.shards}


class ListingRecord(Record):
    preparation: Preparation
    consulted: tuple[tuple[str, bool, str | None], ...]
    """Each URL that was looked at, whether it was listed, and a digest of what was there."""


class JournalEntry(Record):
    shard: str
    files: str
    """Base64 of a row for each file that the shard holds."""
    traits: str | None = None
    """The same for those that are deep or transparent, or have pages. None if nobody looked."""


class HoldoutEntry(Record):
    """Base64 of the ids of the samples, keys and groups that a preparation gave a side."""

    share: float
    seed: int
    train: str
    val: str


class SidesByName(Record):
    """Base64 of a 56-bit digest of each image's class and name. It is only read."""

    train: str
    val: str


class KnownImages(Record):
    """Images that have been compared with all before them, as Base64."""

    shards: tuple[str, ...]
    images: str
    fingerprints: str
    links: str | None
    """The file with the copies that were found."""
    datasets: tuple[str, ...]
    """Those whose images are all known by now."""


class CopyLinks(Record):
    pairs: str
    """Base64 of two ids for each."""


class BuiltinMark(Record):
    source: str
