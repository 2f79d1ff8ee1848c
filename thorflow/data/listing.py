"""A source's samples as a table in the catalog's database. No image is read for it."""

import hashlib
import logging
from collections.abc import Iterator
from typing import Any

from thorflow.data.holdout import hold_out
from thorflow.data.sources.catalog import Catalog, to_bytes
from thorflow.data.sources.recognise import recognise
from thorflow.data.sources.samples import Sample, printable
from thorflow.errors import InputError
from thorflow.settings import SourceSettings
from thorflow.storage.folder import Folder

KEY_BYTES = 16

log = logging.getLogger(__name__)


class Listing:
    """In `samples`, `key` changes when the file does, and `name_digest` is a random number for
    each image that follows from its class and name alone."""

    def __init__(
        self,
        catalog: Catalog,
        source: str,
        store: Folder,
        settings: SourceSettings,
        validation_only: bool,
    ) -> None:
        self.catalog, self.database, self.source = catalog, catalog.database, source
        self.splits = ("val",) if validation_only else ("train", "val")
        self.layout = recognise(catalog, source, validation_only)
        self.database.execute(
            "CREATE TABLE samples (split, class, name_digest, key, line, problem, "
            "volume, path, size, stamp, offset)"
        )
        query = "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self.database.executemany(query, map(self._row, self.layout.samples))
        log.info("Found %s in %s.", self.layout.kind, source)
        self._settle_splits(store, settings, validation_only)

    def count(self, where: str) -> int:
        return self.database.execute(f"SELECT count(*) FROM samples WHERE {where}").fetchone()[0]

    def classes(self) -> list[str]:
        """Those with training images not known to be unusable, in their labels' order."""
        names = {split: set(self._classes(split)) for split in self.splits}
        if unknown := sorted(names["val"] - names[self.splits[0]]):
            raise InputError(
                f"{self.source} has validation classes with no usable training image: "
                f"{some(unknown)}. Add training images, or rename or remove those classes."
            )
        if "train" in names and len(names["train"]) < 2:
            raise InputError(
                f"{self.source} has one training class, {some(list(names['train']))}. "
                "Training needs two."
            )
        given = {name: index for index, name in enumerate(self.layout.classes)}
        numbered = all(name.isdecimal() for name in names[self.splits[0]])
        return sorted(
            names[self.splits[0]],
            key=lambda name: (given.get(name, len(given)), len(name) * numbered, name),
        )

    def _classes(self, split: str) -> Iterator[str]:
        query = "SELECT DISTINCT class FROM samples WHERE split = ? AND problem = ''"
        return (name for (name,) in self.database.execute(query, [split]))

    def _row(self, sample: Sample) -> tuple[Any, ...]:
        node, name = sample.node, sample.class_name
        identity = to_bytes(f"{self.catalog.url(node)}\0{node.size}\0{node.stamp}")
        # Without a stamp nothing shows that a file is unchanged, so its key is never seen again.
        salt = b"" if node.stamp else to_bytes(str(self.catalog.scratch))
        key = hashlib.sha256(identity + salt).digest()[:KEY_BYTES]
        name_digest = int.from_bytes(hashlib.sha256(to_bytes(f"{name}/{node.name}")).digest()[:7])
        place = node.volume, to_bytes(node.path), *node[2:5]
        return (
            sample.split,
            name,
            name_digest,
            key,
            *map(printable, (sample.line, sample.problem)),
            *place,
        )

    def _settle_splits(
        self, store: Folder, settings: SourceSettings, validation_only: bool
    ) -> None:
        present = {
            split for (split,) in self.database.execute("SELECT DISTINCT split FROM samples")
        }
        held_out = next((split for split in ("val", "test") if split in present), None)
        names = {"": "train", held_out: "val"} if held_out or not validation_only else {"": "val"}
        for old, new in names.items():
            self.database.execute("UPDATE samples SET split = ? WHERE split = ?", [new, old])
        self.database.execute("DELETE FROM samples WHERE split NOT IN (?, 'val')", self.splits[:1])
        if not self.count(f"split = '{self.splits[0]}'"):
            raise InputError(
                f"The data source {self.source} has no {self.splits[0]}/ folder, nor any other "
                f"{self.splits[0]} images. Put them in {self.splits[0]}/<class>/."
            )
        if not self.count("split = 'val'"):
            hold_out(self.database, store, self.source, settings)
            log.info(
                "It has no validation split, so %d images are held out.",
                self.count("split = 'val'"),
            )


def some(items: list[str], shown: int = 5) -> str:
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + more
